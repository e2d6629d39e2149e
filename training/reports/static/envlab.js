// Behaviour shared by the dashboard's panels and the exported report: charts, folds and clicks.
window.envlab = (() => {
  const GRID_COLOUR = "rgba(138, 145, 158, 0.2)";
  const FOCUSABLE = "button, input, select, summary";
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
    if (!window.Plotly) {
      // The dashboard shows its text first, and sends this event once Plotly has loaded.
      document.addEventListener("plotly", () => drawCharts(root, onPick), {once: true});
      return;
    }
    for (const chart of root.querySelectorAll("[data-chart]")) {
      drawChart(chart, onPick);
    }
  }

  // Panels

  // What tells a control from the others of its panel, before and after the panel is drawn again.
  function focusKey(control) {
    const {pick, go, focusKey: key} = control.dataset;
    return key ?? pick ?? go ?? control.name ?? control.textContent;
  }

  // Replaces the content, but keeps its chart nodes, its open folds and the focus, so that a live page stays calm.
  function replaceContent(root, html) {
    const oldCharts = new Map();
    for (const chart of root.querySelectorAll("[data-chart]")) {
      oldCharts.set(chart.dataset.chart, chart);
    }
    const wasOpen = new Map();
    for (const fold of root.querySelectorAll("details[data-key]")) {
      wasOpen.set(fold.dataset.key, fold.open);
    }

    const focused = root.contains(document.activeElement) && focusKey(document.activeElement);

    root.innerHTML = html ?? "";

    for (const fold of root.querySelectorAll("details[data-key]")) {
      fold.open = wasOpen.get(fold.dataset.key) ?? fold.open;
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
      window.Plotly?.purge(unused);
    }
    if (focused) {
      [...root.querySelectorAll(FOCUSABLE)].find((each) => focusKey(each) === focused)?.focus({preventScroll: true});
    }
  }

  // Makes the content of `root` interactive, and returns a function that replaces it with new HTML.
  // `onPick` is given the data of whatever the reader clicks: a task, a step or an episode.
  function attach(root, onPick) {
    root.addEventListener("click", ({target}) => {
      const picked = target.closest("[data-pick]");
      if (picked) {
        onPick(JSON.parse(picked.dataset.pick));
      }
    });

    function start() {
      drawCharts(root, onPick);
      root.querySelectorAll(".replay:not([hidden])").forEach(envlabReplay.start);
    }

    start();
    return (html) => {
      replaceContent(root, html);
      start();
    };
  }

  return {attach};
})();
