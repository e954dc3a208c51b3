// A worker's timer keeps its pace in a background tab, where the page's own may slow to a minute.
setInterval(() => postMessage(null), 350);
