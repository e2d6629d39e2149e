// The address as it was opened: the first tab to be drawn rewrites it before the server is asked.
window.envlabArrival = new URLSearchParams(location.search);

// Keeps the run, the tab and the episode in the address, so that a reload or a link comes back to them.
window.envlabRemember = (name, value) => {
  const address = new URL(location);
  if (value) address.searchParams.set(name, value);
  else address.searchParams.delete(name);
  history.replaceState(null, "", address);
};

// The server's answer to an upload, as the event that tells the form of it.
window.envlabUpload = async (input) => {
  const [file] = input.files;
  const query = new URLSearchParams({name: file.name});
  const headers = {"X-Envlab-Session": window.envlabSession ?? ""};
  const answer = await fetch(`envlab/upload?${query}`, {method: "POST", body: file, headers})
    .then((response) => response.json())
    .catch(() => ({error: "The upload broke off. A file may have 100 MB."}));
  input.value = "";
  return {key: input.dataset.key, kept: answer.path ?? "", error: answer.error ?? ""};
};

// The owner's pass lasts as long as the browser's tab. A framed page may have no storage at all.
window.envlabPass = (issued) => {
  try {
    if (issued) sessionStorage.setItem("envlab-pass", issued);
    return sessionStorage.getItem("envlab-pass") ?? "";
  } catch {
    return "";
  }
};

// Follows the picked run: fills the Train tab's panels, and tells the server when the run reaches another stage.
window.envlabLive = (() => {
  const POLL_MILLISECONDS = 1000;
  const shows = {};
  const panels = {};
  let run = "", drawn = "", stage = "", timer, asked = 0;
  const restage = () => document.getElementById("stage")?.click();

  async function poll() {
    clearTimeout(timer);
    const mine = ++asked;
    const view = document.hidden ? null : await fetch(`envlab/live?${new URLSearchParams({run, drawn})}`)
      .then((response) => (response.ok ? response.json() : null))
      .catch(() => null);
    if (mine !== asked) return;
    timer = setTimeout(poll, POLL_MILLISECONDS);
    if (!view) return;
    for (const [name, html] of Object.entries(view.panels)) {
      if (html !== panels[name]) shows[name]?.(html);
      panels[name] = html;
    }
    if (view.stage !== stage) restage();
    ({drawn, stage} = view);
  }

  return {
    restage,
    // Says something in the status panel until the server has answered, and then gives the panel back.
    announce(html) {
      shows.status?.(html);
    },
    repaint() {
      delete panels.status;
      poll();
    },
    watch(picked) {
      run = picked ?? "";
      poll();
    },
    join(name, show) {
      shows[name] = show;
      show(panels[name] ?? "");
    },
  };
})();
