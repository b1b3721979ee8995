// The websocket protocol, as promises.

export class Socket {
  #socket;
  #listeners = new Map();
  #count = 0;

  /** Connect. `onLost` is called if the connection ends later. */
  open(key, onLost) {
    const url = new URL(key ? `ws?api_key=${encodeURIComponent(key)}` : "ws", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(url));
    socket.onmessage = ({ data }) => {
      const frame = JSON.parse(data);
      this.#listeners.get(frame.request_id)?.(frame);
    };
    return new Promise((resolve, reject) => {
      socket.onclose = reject;
      socket.onopen = () => {
        socket.onclose = ({ code }) => {
          const message = code === 1009 ? "That was too large for the server." : "The connection was lost.";
          for (const listener of this.#listeners.values()) listener({ event: "error", message });
          onLost();
        };
        resolve();
      };
    });
  }

  /** Send a request. `onFrame` gets every frame; the result is the last one, `done` or `error`. */
  request(action, fields = {}, onFrame = () => {}, signal = undefined) {
    const request_id = String(++this.#count);
    return new Promise((resolve) => {
      const listener = (frame) => {
        onFrame(frame);
        if (frame.event !== "done" && frame.event !== "error") return;
        this.#listeners.delete(request_id);
        resolve(frame);
      };
      if (this.#socket?.readyState !== WebSocket.OPEN) return listener({ event: "error", message: "Not connected." });
      this.#listeners.set(request_id, listener);
      this.#socket.send(JSON.stringify({ action, request_id, ...fields }));
      signal?.addEventListener("abort", () => this.#socket.send(JSON.stringify({ action: "cancel", request_id })));
    });
  }
}
