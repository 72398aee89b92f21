// anywidget runs one module, from a blob, where a relative import has nothing to resolve against.
// This gives each of our modules a blob of its own, so they need no build step and no web server.

/**
 * @param {Record<string, string>} sources Each module's text, by file name.
 * @param {string} entry
 */
export async function load(sources, entry) {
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
  return module;
}
