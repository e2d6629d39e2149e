// The query of the address as it was opened. The first tab to be drawn rewrites it before the server is asked.
window.envlabArrival = new URLSearchParams(location.search);

// Keeps the run, the tab or the episode in the address, so that a reload or a link comes back to it.
window.envlabRemember = (name, value) => {
  const address = new URL(location);
  if (value) {
    address.searchParams.set(name, value);
  } else {
    address.searchParams.delete(name);
  }
  history.replaceState(null, "", address);
};

// Uploads the file of an <input>, and returns the event that `receive` in uploads.py takes.
window.envlabUpload = async (input) => {
  const [file] = input.files;
  const query = new URLSearchParams({name: file.name});
  const headers = {"X-Envlab-Session": window.envlabSession ?? ""};
  let answer;
  try {
    const response = await fetch(`envlab/upload?${query}`, {method: "POST", body: file, headers});
    answer = await response.json();
  } catch {
    answer = {error: "The upload broke off. A file may have 100 MB."};
  }
  input.value = "";
  // The server's guard refuses an event with a field called `path`.
  return {key: input.dataset.key, kept: answer.path ?? "", error: answer.error ?? ""};
};

// Returns the owner's token, after storing a new one if it is given. It lasts as long as the browser's tab.
window.envlabToken = (token) => {
  try {
    if (token) {
      sessionStorage.setItem("envlab-token", token);
    }
    return sessionStorage.getItem("envlab-token") ?? "";
  } catch {
    // A framed page may have no storage at all.
    return "";
  }
};

// Polls the picked run (see live.py), and fills the Train tab's panels with the answer.
window.envlabLive = (() => {
  const POLL_MILLISECONDS = 1000;
  const showByPanel = {};
  const htmlByPanel = {};
  let run = "";
  let chartsVersion = "";
  let statusVersion = "";
  let timer;
  let latestPoll = 0;

  // Clicks a hidden button, whose Gradio event updates Stop, Resume and the other tabs.
  function reportStatusChange() {
    document.getElementById("status-changed")?.click();
  }

  // The server's `LiveView`, or null if it does not answer.
  async function fetchView() {
    const query = new URLSearchParams({run, charts_version: chartsVersion});
    try {
      const response = await fetch(`envlab/live?${query}`);
      return response.ok ? await response.json() : null;
    } catch {
      return null;
    }
  }

  function showView(view) {
    for (const [name, html] of Object.entries(view.panels)) {
      if (html !== htmlByPanel[name]) {
        showByPanel[name]?.(html);
      }
      htmlByPanel[name] = html;
    }
    if (view.status_version !== statusVersion) {
      reportStatusChange();
    }
    chartsVersion = view.charts_version;
    statusVersion = view.status_version;
  }

  async function poll() {
    clearTimeout(timer);
    latestPoll += 1;
    const thisPoll = latestPoll;
    const view = document.hidden ? null : await fetchView();
    if (thisPoll !== latestPoll) {
      // A later poll, perhaps of another run, has taken over.
      return;
    }
    timer = setTimeout(poll, POLL_MILLISECONDS);
    if (view) {
      showView(view);
    }
  }

  return {
    reportStatusChange,

    // Shows a message in the status panel, until `repaint` or a change of status replaces it.
    announce(html) {
      showByPanel.status?.(html);
    },

    repaint() {
      delete htmlByPanel.status;
      poll();
    },

    watch(pickedRun) {
      run = pickedRun ?? "";
      poll();
    },

    // Gradio may draw a panel after the first answer has come, so the panel starts with the latest.
    addPanel(name, show) {
      showByPanel[name] = show;
      show(htmlByPanel[name] ?? "");
    },
  };
})();
