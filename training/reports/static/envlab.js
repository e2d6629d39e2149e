// Behaviour shared by the dashboard's panels and the exported report: charts, task filters and replays.
window.envlab = (() => {
  const TURN_MILLISECONDS = 1100;
  const GRID_COLOUR = "rgba(138, 145, 158, 0.2)";
  const PLOT_OPTIONS = {
    displayModeBar: false,
    // Under Gradio's <base>, Plotly would name its patterns and clips by the page's address, which each tab changes.
    _baseUrl: "",
  };

  // Charts

  const resizeObserver = new ResizeObserver((entries) => {
    for (const {target} of entries) {
      if (isDrawn(target) && target.clientWidth) {
        Plotly.Plots.resize(target);
      }
    }
  });

  function isDrawn(chart) {
    return Boolean(chart.data);
  }

  function themedAxis(axis) {
    return {gridcolor: GRID_COLOUR, zerolinecolor: GRID_COLOUR, automargin: true, ...axis};
  }

  function themedLayout(layout, textColour) {
    return {
      ...layout,
      xaxis: themedAxis(layout.xaxis),
      yaxis: themedAxis(layout.yaxis),
      margin: {l: 10, r: 10, t: 8, b: 10, ...layout.margin},
      font: {color: textColour, family: "system-ui, sans-serif", size: 12},
      legend: {orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal", itemsizing: "constant"},
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      // While this value stays the same, a redraw keeps the reader's zoom.
      uirevision: "constant",
    };
  }

  function drawChart(chart, onPick) {
    const {data, layout} = JSON.parse(chart.dataset.figure);
    const wasDrawn = isDrawn(chart);
    chart.style.height = `${layout.height}px`;
    Plotly.react(chart, data, themedLayout(layout, getComputedStyle(chart).color), {...PLOT_OPTIONS});
    if (wasDrawn) {
      return;
    }
    resizeObserver.observe(chart);
    chart.on("plotly_click", ({points}) => {
      const clickable = points.find((point) => point.customdata);
      if (clickable) {
        onPick(clickable.customdata);
      }
    });
  }

  function drawCharts(root, onPick) {
    for (const chart of root.querySelectorAll("[data-chart]")) {
      drawChart(chart, onPick);
    }
  }

  // The list of tasks

  // Shows all tasks, the wins or the regressions. The last two also open their first task.
  function filterTasks(button) {
    const list = button.closest(".tasks");
    const filter = button.dataset.filter;
    list.dataset.show = filter;
    for (const other of list.querySelectorAll("[data-filter]")) {
      other.setAttribute("aria-pressed", other === button);
    }
    if (filter !== "all") {
      list.querySelector(`.chip.${filter}`)?.click();
    }
  }

  // Replays

  // Starts to show a replay turn by turn. If it is already playing, shows all of it.
  function togglePlay(button) {
    const replay = button.closest(".replay");
    const isPlaying = Boolean(replay.timer);
    clearTimeout(replay.timer);
    showTurns(replay, button, isPlaying ? Infinity : 1);
  }

  // Shows the first `count` turns with the scores so far, and sets a timer for the next turn.
  function showTurns(replay, button, count) {
    const turns = replay.querySelectorAll("[data-turn]");
    const isOver = count >= turns.length;
    turns.forEach((turn, index) => turn.classList.toggle("ahead", index >= count));
    for (const score of replay.querySelectorAll("[data-running]")) {
      const scoreSoFar = JSON.parse(score.dataset.running).slice(0, count).pop() ?? "–";
      score.textContent = isOver ? score.dataset.final : scoreSoFar;
    }
    button.textContent = isOver ? "▶ Play" : "■ Show all";
    replay.timer = isOver ? null : setTimeout(showTurns, TURN_MILLISECONDS, replay, button, count + 1);
  }

  // Panels

  // Replaces the content, but keeps its chart nodes and open folds, so that a live page neither flickers nor leaks.
  function replaceContent(root, html) {
    const oldCharts = new Map();
    for (const chart of root.querySelectorAll("[data-chart]")) {
      oldCharts.set(chart.dataset.chart, chart);
    }
    const openKeys = new Set();
    for (const fold of root.querySelectorAll("details[open][data-key]")) {
      openKeys.add(fold.dataset.key);
    }

    root.innerHTML = html ?? "";

    for (const fold of root.querySelectorAll("details[data-key]")) {
      fold.open ||= openKeys.has(fold.dataset.key);
    }
    for (const placeholder of root.querySelectorAll("[data-chart]")) {
      const chart = oldCharts.get(placeholder.dataset.chart);
      if (chart) {
        oldCharts.delete(placeholder.dataset.chart);
        chart.dataset.figure = placeholder.dataset.figure;
        placeholder.replaceWith(chart);
      }
    }
    for (const unused of oldCharts.values()) {
      resizeObserver.unobserve(unused);
      Plotly.purge(unused);
    }
  }

  // Makes the content of `root` interactive, and returns a function that replaces it with new HTML.
  // `onPick` is given the data of whatever the reader clicks: a task, a step or an episode.
  function attach(root, onPick) {
    root.addEventListener("click", ({target}) => {
      const picked = target.closest("[data-pick]");
      if (picked) {
        onPick(JSON.parse(picked.dataset.pick));
      } else if (target.dataset.filter) {
        filterTasks(target);
      } else if ("play" in target.dataset) {
        togglePlay(target);
      }
    });
    drawCharts(root, onPick);

    return (html) => {
      replaceContent(root, html);
      drawCharts(root, onPick);
      root.querySelector("[data-reveal]")?.scrollIntoView({behavior: "smooth", block: "nearest"});
    };
  }

  return {attach};
})();
