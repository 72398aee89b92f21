// anywidget runs one module, from a blob, where a relative import has nothing to resolve against.
// This gives each of our modules a blob of its own, so they need no build step and no web server.

/**
 * Returns the entry's default export.
 * @param {[styles: string, sources: Record<string, string>, entry: string]} bundle
 */
export async function load([styles, sources, entry]) {
  // anywidget would add a style sheet for every widget, and each one slows the whole page.
  document.head.append(Object.assign(document.createElement("style"), { textContent: styles }));
  /** @type {Record<string, string>} */
  const addresses = {};

  /** @type {(name: string) => string} */
  const address = (name) => {
    if (!(name in addresses)) {
      const linked = sources[name].replace(
        /from "\.\/([\w-]+\.js)";$/gm,
        (_, imported) => `from "${address(imported)}";`,
      );
      const text = `${linked}\n//# sourceURL=workbench/${name}`;
      addresses[name] = URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
    }
    return addresses[name];
  };

  const module = await import(address(entry));
  Object.values(addresses).forEach(URL.revokeObjectURL);
  return module.default;
}
