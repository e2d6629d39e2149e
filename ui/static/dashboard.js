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
