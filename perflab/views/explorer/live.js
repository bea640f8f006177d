// A chart that takes new rows without being rebuilt, so that it keeps its zoom. vl-convert supplies `vegaEmbed`.

function render({ model, el }) {
  const holder = document.createElement("div");
  el.classList.add("perflab-chart");
  el.append(holder);
  const isDark = () => document.body.dataset.jpThemeLight === "false";
  let embedded, drawn, busy, stale;

  async function drawOnce() {
    const { datasets, ...spec } = structuredClone(model.get("spec"));
    if (!datasets) return;
    spec.background = isDark() ? "#111" : "white"; // Lab's own; the chart chooses its ink by it
    const rows = Object.values(datasets).reduce((count, table) => count + table.length, 0);
    const options = {
      actions: { export: true, source: false, compiled: false, editor: false },
      renderer: rows > 1500 ? "canvas" : "svg",
      theme: isDark() ? "dark" : undefined,
      tooltip: { theme: isDark() ? "dark" : "light" },
    };
    const form = JSON.stringify([spec, options]);
    if (form === drawn && spec.layer) {
      for (const [name, table] of Object.entries(datasets)) embedded.view.data(name, table);
      await embedded.view.resize().runAsync();
    } else {
      holder.style.minHeight = `${holder.offsetHeight}px`; // or the notebook would jump while it is empty
      embedded?.finalize();
      embedded = await vegaEmbed(holder, { ...spec, datasets }, options);
      holder.style.minHeight = "";
      drawn = form;
    }
  }

  async function draw() {
    stale = true;
    if (busy) return;
    busy = true;
    try {
      while (stale) {
        stale = false;
        await drawOnce();
      }
    } catch (error) {
      drawn = undefined;
      holder.textContent = `The chart could not be drawn: ${error}`;
    } finally {
      busy = false;
      // A run waits for this, so that it times nothing while the browser paints.
      requestAnimationFrame(() => setTimeout(() => model.send("drawn")));
    }
  }

  const resized = new ResizeObserver(
    lodashDebounce(() => {
      if (el.clientWidth && Math.abs(el.clientWidth - model.get("width")) > 20) {
        model.set("width", el.clientWidth);
        model.save_changes();
      }
    }, 150),
  );
  const themed = new MutationObserver(draw);
  resized.observe(el);
  themed.observe(document.body, { attributeFilter: ["data-jp-theme-light"] });
  model.on("change:spec", draw);
  draw();
  return () => {
    resized.disconnect();
    themed.disconnect();
    embedded?.finalize();
  };
}

export default { render };
