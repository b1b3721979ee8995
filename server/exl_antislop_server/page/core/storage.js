// What the browser keeps between visits: the saved parts of the state, and the pages' images.

const settled = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let database;

export async function openStorage() {
  const request = indexedDB.open("exl-antislop", 1);
  request.onupgradeneeded = () => ["parts", "pictures"].forEach((name) => request.result.createObjectStore(name));
  database = await settled(request);
}

export async function read(store, key) {
  return settled(database.transaction(store).objectStore(store).get(key));
}

export function write(store, key, value) {
  return new Promise((resolve, reject) => {
    const transaction = database.transaction(store, "readwrite");
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
    transaction.objectStore(store).put(value, key);
    transaction.commit(); // at once, since the page may be closing
  });
}

export async function keepOnly(store, keys) {
  const records = database.transaction(store, "readwrite").objectStore(store);
  for (const key of await settled(records.getAllKeys())) {
    if (!keys.includes(key)) records.delete(key);
  }
}
