// Keeps the run, the tab and the episode in the address, so that a reload or a link comes back to them.
window.envlabRemember = (name, value) => {
  const address = new URL(location);
  if (value) address.searchParams.set(name, value);
  else address.searchParams.delete(name);
  history.replaceState(null, "", address);
};
