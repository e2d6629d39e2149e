// Behaviour shared by the dashboard's panels and the exported report: charts, task filters and replays.
window.envlab = (() => {
  const TURN_MILLISECONDS = 1100;
  const sizes = new ResizeObserver((entries) => {
    for (const {target} of entries) if (target.data && target.clientWidth) Plotly.Plots.resize(target);
  });

  function draw(node, pick) {
    const {data, layout} = JSON.parse(node.dataset.figure);
    const grid = "rgba(138, 145, 158, 0.2)";
    const axis = (own) => ({gridcolor: grid, zerolinecolor: grid, automargin: true, ...own});
    const isNew = !node.data;
    node.style.height = `${layout.height}px`;
    // Under Gradio's <base>, Plotly would name its patterns and clips by the page's address, which changes with each tab.
    Plotly.react(node, data, {
      ...layout,
      xaxis: axis(layout.xaxis),
      yaxis: axis(layout.yaxis),
      margin: {l: 10, r: 10, t: 8, b: 10, ...layout.margin},
      font: {color: getComputedStyle(node).color, family: "system-ui, sans-serif", size: 12},
      legend: {orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal", itemsizing: "constant"},
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      uirevision: "keep the zoom",
    }, {displayModeBar: false, _baseUrl: ""});
    if (!isNew) return;
    sizes.observe(node);
    node.on("plotly_click", ({points}) => {
      const point = points.find((each) => each.customdata);
      if (point) pick(point.customdata);
    });
  }

  function filterTasks(button) {
    const list = button.closest(".tasks");
    list.dataset.show = button.dataset.filter;
    for (const other of list.querySelectorAll("[data-filter]")) other.setAttribute("aria-pressed", other === button);
    if (button.dataset.filter !== "all") list.querySelector(`.chip.${button.dataset.filter}`)?.click();
  }

  function play(button) {
    const replay = button.closest(".replay");
    const turns = [...replay.querySelectorAll("[data-turn]")];
    const reveal = (count) => {
      const over = count >= turns.length;
      turns.forEach((turn, place) => turn.classList.toggle("ahead", place >= count));
      for (const total of replay.querySelectorAll("[data-running]")) {
        total.textContent = over ? total.dataset.final : JSON.parse(total.dataset.running).slice(0, count).pop() ?? "–";
      }
      button.textContent = over ? "▶ Play" : "■ Show all";
      replay.timer = over ? null : setTimeout(reveal, TURN_MILLISECONDS, count + 1);
    };
    clearTimeout(replay.timer);
    reveal(replay.timer ? turns.length : 1);
  }

  // `pick` is given the data of whatever the reader clicks: a task, a step or an episode.
  function attach(root, pick) {
    const drawAll = () => root.querySelectorAll("[data-chart]").forEach((node) => draw(node, pick));
    root.addEventListener("click", ({target}) => {
      const picked = target.closest("[data-pick]");
      if (picked) pick(JSON.parse(picked.dataset.pick));
      else if (target.dataset.filter) filterTasks(target);
      else if ("play" in target.dataset) play(target);
    });
    drawAll();

    // New content keeps the old chart nodes and open folds, so that a live page neither flickers nor leaks.
    return (html) => {
      const charts = new Map([...root.querySelectorAll("[data-chart]")].map((node) => [node.dataset.chart, node]));
      const open = new Set([...root.querySelectorAll("details[open][data-key]")].map((fold) => fold.dataset.key));
      root.innerHTML = html ?? "";
      for (const fold of root.querySelectorAll("details[data-key]")) fold.open ||= open.has(fold.dataset.key);
      for (const fresh of root.querySelectorAll("[data-chart]")) {
        const old = charts.get(fresh.dataset.chart);
        if (!old) continue;
        charts.delete(fresh.dataset.chart);
        old.dataset.figure = fresh.dataset.figure;
        fresh.replaceWith(old);
      }
      for (const gone of charts.values()) {
        sizes.unobserve(gone);
        Plotly.purge(gone);
      }
      drawAll();
      root.querySelector("[data-reveal]")?.scrollIntoView({behavior: "smooth", block: "nearest"});
    };
  }

  return {attach};
})();
