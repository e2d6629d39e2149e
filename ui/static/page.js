// The page's one state is the query of its address (see address.py). Every control changes that, and every view is then
// drawn from it by the server, so a reload, Back and a link all show the same.
window.envlabPage = (() => {
  const POLL_MILLISECONDS = 1000;
  const TYPING_MILLISECONDS = 250;
  const NOTICE_MILLISECONDS = 6000;
  const DOUBLE_PRESS_MILLISECONDS = 1000;
  const FAILURES_UNTIL_LOST = 2;
  const FILTERS = ["phase", "step", "text", "sequence", "task_name", "family", "end_reason", "min_score", "max_score"];
  const ABOUT_A_RUN = ["before", "after", "task", "show", "episode", "skip", ...FILTERS];
  // What no longer holds once a part of the address changes.
  const OUTDATES = {
    env: ["run", ...ABOUT_A_RUN],
    run: ["env", ...ABOUT_A_RUN],
    before: ["task"],
    after: ["task"],
    ...Object.fromEntries([...FILTERS, "order"].map((name) => [name, ["skip"]])),
  };

  const showByView = {};
  const drawn = {}; // the version of each view on the page
  let address = readAddress();
  let env = address.env ?? ""; // The latest that is known. The address lacks one until the server has completed it.
  let isOwner = false;
  let isComplete = false;
  let session = "";
  let followed = "";
  let toReveal = new Set(["episode"].filter((name) => address[name]));
  let latestRequest = 0;
  let failures = 0;
  let timer;
  let noticeTimer;

  // The address

  function readAddress() {
    return Object.fromEntries(new URLSearchParams(location.search));
  }

  function writeAddress(isNewEntry) {
    const query = new URLSearchParams(Object.entries(address).filter(([, value]) => value !== ""));
    if (`?${query}` !== location.search) {
      history[isNewEntry ? "pushState" : "replaceState"](null, "", `${location.pathname}?${query}`);
    }
    if (parent !== window) {
      // On a Space's page, the address that the reader sees is the parent's.
      parent.postMessage({queryString: String(query)}, "https://huggingface.co");
    }
  }

  // Changes parts of the address. While the user types, the history gets no entry for each letter.
  function go(changes, {isTyping = false} = {}) {
    const texts = Object.fromEntries(Object.entries(changes).map(([name, value]) => [name, String(value)]));
    const changed = Object.keys(texts).filter((name) => texts[name] !== (address[name] ?? ""));
    const outdated = changed.flatMap((name) => OUTDATES[name] ?? []).map((name) => [name, ""]);
    address = {...address, ...Object.fromEntries(outdated), ...texts};
    env = address.env || env;
    isComplete = false;
    toReveal = new Set(isTyping ? [] : changed);
    writeAddress(!isTyping);
    if (changed.includes("tab") || changed.includes("env")) {
      document.querySelector("#notice.fail")?.setAttribute("hidden", "");
    }
    if (changed.includes("tab")) {
      scrollTo(0, 0);
    }
    reflect();
    refresh(isTyping ? TYPING_MILLISECONDS : 0);
  }

  // A row of the leaderboard opens its run's result. A baseline is set against that run's model.
  function comparisonOf(evaluation) {
    const [run, name = "before"] = evaluation.split(":");
    return {tab: "compare", run, before: name === "before" ? "" : evaluation, after: ""};
  }

  // A click on a task, a step or an episode in a view.
  function pick(view, {evaluation, ...picked}) {
    const implied = JSON.parse(view.dataset.picks ?? "{}");
    const cleared = implied.phase ? Object.fromEntries([...FILTERS, "episode"].map((name) => [name, ""])) : {};
    go({...cleared, ...implied, ...picked, ...(evaluation && comparisonOf(evaluation))});
  }

  // Makes the page's controls show the state.
  function reflect() {
    const tab = address.tab ?? "";
    Object.assign(document.body.dataset, {tab, role: isOwner ? "owner" : "visitor"});
    for (const element of document.querySelectorAll("[data-tabs]")) {
      element.hidden = !element.dataset.tabs.split(" ").includes(tab);
    }
    for (const button of document.querySelectorAll("[data-selects]")) {
      const attribute = button.role === "tab" ? "aria-selected" : "aria-pressed";
      button.setAttribute(attribute, button.dataset.selects.split(" ").includes(tab));
    }
    for (const control of document.querySelectorAll("[data-address]")) {
      const value = control.dataset.address === "env" ? env : (address[control.dataset.address] ?? "");
      if (control.value !== value && !control.isBeingTyped) {
        control.value = value;
      }
      if (control.selectedIndex === -1) {
        control.selectedIndex = 0;
      }
    }
    envlabForm.fill(env);
  }

  // The server

  function state() {
    const edits = isOwner ? envlabForm.edits(env) : {};
    return {address, edits, was_typed: envlabForm.wasChosen(env), session};
  }

  // The answer, or null if the server gives none.
  async function post(route, body) {
    const headers = {"X-Envlab-Token": envlabForm.token()};
    try {
      const response = await fetch(`envlab/${route}`, {method: "POST", headers, body});
      return await response.json();
    } catch {
      return null;
    }
  }

  function refresh(delay = 0) {
    latestRequest += 1; // An answer that is under way is about an earlier state.
    clearTimeout(timer);
    timer = setTimeout(poll, delay);
  }

  async function poll() {
    const request = latestRequest;
    const sent = state();
    const isIdle = document.hidden && isComplete;
    const answer = isIdle ? {} : await post("views", JSON.stringify({state: sent, drawn}));
    if (request !== latestRequest) {
      return;
    }
    failures = answer ? 0 : failures + 1;
    document.body.classList.toggle("lost", failures >= FAILURES_UNTIL_LOST);
    document.getElementById("lost")?.toggleAttribute("hidden", failures < FAILURES_UNTIL_LOST);
    refresh(POLL_MILLISECONDS);
    if (answer?.error) {
      notify(answer.error, "fail");
    } else if (answer?.address) {
      receive(answer, sent);
    }
  }

  function receive(answer, sent) {
    const isNews = !isComplete || isOwner !== answer.is_owner;
    address = {...address, ...answer.address};
    env = address.env;
    isOwner = answer.is_owner;
    if (JSON.stringify(state().edits) !== JSON.stringify(sent.edits)) {
      refresh(); // Only now is it known whose edits apply.
      return;
    }
    isComplete = true;
    for (const [name, {version, html}] of Object.entries(answer.views)) {
      if (showByView[name]?.(html)) {
        drawn[name] = version;
      }
    }
    if (isNews || Object.keys(answer.views).length) {
      writeAddress(false);
      reflect();
      reveal();
      follow();
    }
  }

  // Brings into view what has just been picked.
  function reveal() {
    for (const fold of document.querySelectorAll("[data-open-on]")) {
      fold.open ||= fold.dataset.openOn.split(" ").some((name) => address[name]);
    }
    for (const view of document.querySelectorAll("[data-reveal-on]")) {
      if (address[view.dataset.revealOn] && view.offsetHeight && toReveal.delete(view.dataset.revealOn)) {
        const {top} = view.getBoundingClientRect();
        if (top < 0 || top > innerHeight / 2) {
          view.scrollIntoView({behavior: "smooth", block: "start"});
        }
      }
    }
  }

  // Tells Check or Play, which are Gradio's, that its tab is open or its environment has changed.
  function follow() {
    const subject = JSON.stringify([address.tab, env, state().edits]);
    const isTyping = document.activeElement?.matches("input[data-edit], textarea[data-edit]");
    if (session && isComplete && subject !== followed && !isTyping) {
      followed = subject;
      document.getElementById(`follow-${address.tab}`)?.click();
    }
  }

  // Actions

  function notify(text, kind) {
    const notice = document.getElementById("notice");
    clearTimeout(noticeTimer);
    Object.assign(notice, {hidden: !text, className: kind, role: kind === "fail" ? "alert" : "status"});
    notice.firstElementChild.textContent = text.replaceAll("`", "");
    // A refusal, a wait and an address stay until they are dismissed.
    if (kind === "pass" && !text.includes("://")) {
      noticeTimer = setTimeout(notify, NOTICE_MILLISECONDS, "", "");
    }
  }

  const underWay = new Set();

  async function act(form) {
    const message = {state: state(), action: form.dataset.act, fields: Object.fromEntries(new FormData(form))};
    const key = JSON.stringify([message.action, message.fields]);
    if (underWay.has(key)) {
      return;
    }
    underWay.add(key);
    notify(form.dataset.waiting ?? "", "info");
    const outcome = (await post("act", JSON.stringify(message))) ?? {error: "The dashboard does not answer."};
    setTimeout(() => underWay.delete(key), outcome.error ? 0 : DOUBLE_PRESS_MILLISECONDS);
    notify(outcome.error ?? outcome.notice, outcome.error ? "fail" : "pass");
    if (outcome.error) {
      return;
    }
    form.closest(".popup")?.removeAttribute("open");
    if (outcome.edits) {
      envlabForm.replace(outcome.go.env, outcome.edits);
    }
    go(outcome.go);
  }

  async function upload(input) {
    const [file] = input.files;
    notify(`Uploading ${file.name}…`, "info");
    const answer = await post(`upload?${new URLSearchParams({name: file.name})}`, file);
    input.value = "";
    if (!answer?.path) {
      notify(answer?.error ?? "The upload broke off. A file may have 100 MB.", "fail");
      return;
    }
    notify("", "");
    input.closest("details").open = false;
    if (input.dataset.upload === "env.source") {
      envlabForm.choose(answer.path);
      go({env: answer.path});
    } else {
      envlabForm.useFile(env, input.dataset.upload, answer.path);
      go({});
    }
  }

  function signOut() {
    const hubButton = document.getElementById("hub-button");
    const hadToken = envlabForm.token();
    envlabForm.keepToken("");
    if (hadToken || !hubButton) {
      location.reload();
    } else {
      hubButton.click();
    }
  }

  // Events

  function onClick(event) {
    const button = event.target.closest("button");
    const {go: changes, removeFile, sign, close} = button?.dataset ?? {};
    if (changes) {
      go(JSON.parse(changes));
    } else if (removeFile) {
      envlabForm.useFile(env, removeFile, "");
      go({});
    } else if (sign === "out") {
      signOut();
    } else if (sign === "in") {
      document.getElementById("sign-in").scrollIntoView({behavior: "smooth"});
      document.querySelector("#sign-in input")?.focus({preventScroll: true});
    } else if (close !== undefined) {
      button.closest("details").open = false;
    } else if (button?.closest("#notice")) {
      notify("", "");
    } else if (button?.form?.dataset.act && event.detail > 1) {
      event.preventDefault(); // The second half of a double click, which may have landed on another row's button.
    }
  }

  function onInput({target}) {
    const {edit, address: name, onCommit} = target.dataset;
    if (edit) {
      notify("", "");
      envlabForm.edit(env, edit, target.value);
      envlabForm.fill(env);
      refresh(TYPING_MILLISECONDS);
    } else if (onCommit !== undefined) {
      target.isBeingTyped = true;
    } else if (name && target.tagName === "INPUT") {
      go({[name]: target.value}, {isTyping: true});
    }
  }

  function onChange({target}) {
    const {address: name, onCommit, upload: key, tick} = target.dataset;
    target.isBeingTyped = false;
    if (key) {
      upload(target);
    } else if (tick) {
      const ticked = (address.ticked ?? "").split(",").filter((run) => run && run !== tick);
      go({ticked: [...ticked, ...(target.checked ? [tick] : [])].join(",")}, {isTyping: true});
    } else if (name && (target.tagName === "SELECT" || onCommit !== undefined)) {
      const value = target.value.trim();
      if (name === "env") {
        envlabForm.choose(value);
      }
      go(value || name !== "env" ? {[name]: value} : {});
    }
  }

  function onKey({key, target}) {
    const neighbour = {ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling}[key];
    if (target.role === "tab" && neighbour) {
      neighbour.focus();
      neighbour.click();
    } else if (key === "Escape") {
      target.closest(".popup")?.removeAttribute("open");
    }
  }

  document.addEventListener("click", onClick);
  document.addEventListener("input", onInput);
  document.addEventListener("change", onChange);
  document.addEventListener("keydown", onKey);
  document.addEventListener("focusout", () => setTimeout(follow));
  document.addEventListener("submit", (event) => {
    if (event.target.dataset.act) {
      event.preventDefault();
      act(event.target);
    }
  });
  addEventListener("popstate", () => {
    address = readAddress();
    env = address.env || env;
    isComplete = false;
    reflect();
    refresh();
  });

  function attachView(view) {
    const show = envlab.attach(view, (picked) => pick(view, picked));
    showByView[view.dataset.view] = (html) => {
      if (view.querySelector(".popup[open] input:focus")) {
        return false; // What the user is typing would be lost.
      }
      show(html);
      const marks = view.querySelector("[data-marks]");
      if (marks) {
        envlabForm.mark(JSON.parse(marks.dataset.marks));
      }
      return true;
    };
  }

  const plotly = Object.assign(document.createElement("script"), {src: "envlab/plotly.js"});
  plotly.onload = () => document.dispatchEvent(new Event("plotly"));

  return {
    go,
    state: () => JSON.stringify(state()),
    token: envlabForm.token,

    // Puts a fixed part of the page in place, and has its views drawn.
    mount(root, html) {
      root.innerHTML = html;
      root.querySelectorAll("[data-view]").forEach(attachView);
      document.head.append(plotly);
      delete drawn.defaults; // They may be for fields that have only now come.
      reflect();
      refresh();
    },

    arrived(sessionHash) {
      session = sessionHash;
      follow();
    },

    signIn(token) {
      if (token) {
        envlabForm.keepToken(token);
        notify("Signed in as the owner.", "pass");
        refresh();
      }
    },
  };
})();
