// The settings form. What is typed lasts as long as the browser's tab, and stays out of the address, so that no link
// can choose code for the dashboard to run.
window.envlabForm = (() => {
  // These go with the user from one environment to the next. All other settings belong to one environment.
  const GENERAL = /^(name|seed|preset|hourly_price|train\.steps|eval\.episodes)$|^(model|vllm|job|trackers)\./;
  const STORAGE_KEY = "envlab-form";
  const stored = {general: {}, byEnvironment: [], chosen: [], token: "", ...read()};
  const byEnvironment = new Map(stored.byEnvironment);

  function read() {
    try {
      return JSON.parse(sessionStorage.getItem(STORAGE_KEY));
    } catch {
      return null; // A framed page may have no storage at all.
    }
  }

  function save() {
    stored.byEnvironment = [...byEnvironment];
    try {
      sessionStorage.setItem(STORAGE_KEY, JSON.stringify(stored));
    } catch {
      // It then lasts until a reload.
    }
  }

  function edits(env) {
    return {...stored.general, ...byEnvironment.get(env)};
  }

  // An empty text puts a setting back to its default.
  function edit(env, key, text) {
    byEnvironment.set(env, byEnvironment.get(env) ?? {});
    const scope = GENERAL.test(key) ? stored.general : byEnvironment.get(env);
    if (text === "") {
      delete scope[key];
    } else {
      scope[key] = text;
    }
    save();
  }

  function replace(env, texts) {
    stored.general = {};
    byEnvironment.delete(env);
    Object.entries(texts).forEach(([key, text]) => edit(env, key, text));
    save();
  }

  // Sets or unsets a file, and forgets which columns were chosen for the one before.
  function useFile(env, key, path) {
    Object.keys(edits(env)).forEach((each) => each.startsWith("env.columns.") && edit(env, each, ""));
    edit(env, key, path);
  }

  function fill(env) {
    const texts = edits(env);
    for (const field of document.querySelectorAll("[data-edit]")) {
      const text = texts[field.dataset.edit] ?? "";
      if (field.value !== text) {
        field.value = text;
      }
      field.classList.toggle("unedited", text === "");
    }
    for (const badge of document.querySelectorAll("[data-count]")) {
      const count = badge.closest("details").querySelectorAll("[data-edit]:not(.unedited)").length;
      badge.textContent = count ? `${count} changed` : "";
    }
  }

  // Shows each empty field's default, and each wrong field's problem (see settings_form.py).
  function mark({defaults, problems}) {
    for (const setting of document.querySelectorAll("[data-setting]")) {
      const key = setting.dataset.setting;
      const field = setting.querySelector("[data-edit]");
      field.setAttribute("placeholder", defaults[key] ?? "");
      field.querySelector("[data-default]")?.replaceChildren(`${defaults[key] ?? ""} (default)`);
      field.setAttribute("aria-invalid", key in problems);
      setting.querySelector(".problem").textContent = problems[key]?.replaceAll("`", "") ?? "";
    }
  }

  return {
    edits,
    edit,
    replace,
    useFile,
    fill,
    mark,

    // Whether the user chose this environment here, as opposed to arriving at it by a link.
    wasChosen: (env) => stored.chosen.includes(env),
    choose(env) {
      stored.chosen = [...new Set([...stored.chosen, env])];
      save();
    },

    token: () => stored.token,
    keepToken(token) {
      stored.token = token;
      save();
    },
  };
})();
