// Gives a signal for a new job, and aborts the job before it.
export function latest() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}

export async function sleep(milliseconds, signal) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  signal?.throwIfAborted();
}

// Runs `work` soon, and no more often than every so many milliseconds.
export function throttled(work, milliseconds) {
  let timer = null;
  return () => {
    timer ??= setTimeout(() => {
      timer = null;
      work();
    }, milliseconds);
  };
}

// Runs `work` just before the next frame: no later for the eye, and an edit's request leaves first.
export function beforePaint(work) {
  let request;
  return () => {
    cancelAnimationFrame(request);
    request = requestAnimationFrame(work);
  };
}

export const aborted = (error) => error.name === "AbortError";
