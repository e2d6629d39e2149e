// Starts the exported report, which holds every replay and shows one at a time.
function showReplay({task}) {
  const wanted = document.querySelector(`[data-replay="${task}"]`);
  if (!wanted) {
    return;
  }
  for (const replay of document.querySelectorAll("[data-replay]")) {
    replay.hidden = replay !== wanted;
  }
  wanted.scrollIntoView({behavior: "smooth", block: "nearest"});
}

document.body.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
envlab.attach(document.querySelector("main"), showReplay);
