// Starts the exported report, which holds every replay and shows one at a time.
function press(buttons, wanted) {
  for (const button of document.querySelectorAll(buttons)) {
    button.setAttribute("aria-pressed", button.dataset.pick.replace(" ", "") === JSON.stringify(wanted));
  }
}

function showReplay(task) {
  const wanted = document.querySelector(`[data-replay="${task}"]`);
  if (!wanted) {
    return;
  }
  for (const replay of document.querySelectorAll("[data-replay]")) {
    replay.hidden = replay !== wanted;
  }
  press(".chip", {task});
  envlabReplay.start(wanted);
  wanted.scrollIntoView({behavior: "smooth", block: "nearest"});
}

function filterTasks(show) {
  document.querySelector(".tasks").dataset.show = show;
  press(".tasks .switch button", {show});
}

document.body.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
envlab.attach(document.querySelector("main"), ({task, show}) => (show ? filterTasks(show) : showReplay(task)));
