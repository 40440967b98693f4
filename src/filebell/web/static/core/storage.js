// What this browser keeps between visits. Where storage is forbidden, nothing is kept.

export function recall(name) {
  try {
    return localStorage.getItem(`filebell.${name}`);
  } catch {
    return null;
  }
}

export function remember(name, value) {
  try {
    if (value) localStorage.setItem(`filebell.${name}`, value);
    else localStorage.removeItem(`filebell.${name}`);
  } catch {
    // The value lasts until the page is closed.
  }
}
