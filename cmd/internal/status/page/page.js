"use strict";

// Replaces the page's content with the server's, unless nobody is looking or
// someone is selecting text.
async function refresh() {
  if (!document.hidden && getSelection().isCollapsed) {
    let fresh = null;
    try {
      const response = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(10000) });
      fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    } catch {
      // The banner says so.
    }
    document.getElementById("lost").hidden = fresh !== null;
    if (fresh) {
      fresh.className = "refreshed";
      document.querySelector("main").replaceWith(fresh);
    }
  }
  setTimeout(refresh, 2000);
}

setTimeout(refresh, 1000);
