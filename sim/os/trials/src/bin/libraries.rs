//! C libraries that keep state in statics, thread-locals and keys, and lock with libc's mutexes.

use std::sync::{Arc, Mutex};

use lastorders_os_trials::{compare, hosted};
use openssl::hash::{MessageDigest, hash};
use openssl::symm::{Cipher, decrypt, encrypt};
use rusqlite::Connection;

fn sqlite() -> String {
    let database = Connection::open("file:trial?mode=memory&cache=shared").unwrap();
    // This fails if an earlier run's table is still there.
    database.execute_batch("create table t (n, r)").unwrap();
    let database = Arc::new(Mutex::new(database));
    let threads = [1, 2].map(|own| {
        let database = database.clone();
        std::thread::spawn(move || {
            for _ in 0..5 {
                let insert = "insert into t values (?, random())";
                database.lock().unwrap().execute(insert, [own]).unwrap();
                std::thread::yield_now();
            }
        })
    });
    threads.into_iter().for_each(|t| t.join().unwrap());
    let select = "select group_concat(n, '') from t";
    let order = database
        .lock()
        .unwrap()
        .query_row(select, [], |row| row.get(0));
    std::mem::forget(database);
    order.unwrap()
}

fn openssl() -> String {
    let thread = std::thread::spawn(|| {
        let (cipher, mut key) = (Cipher::aes_128_cbc(), [0; 16]);
        openssl::rand::rand_bytes(&mut key).unwrap();
        let sealed = encrypt(cipher, &key, Some(&key), b"abc").unwrap();
        decrypt(cipher, &key, Some(&key), &sealed).unwrap()
    });
    let digest = hash(MessageDigest::sha256(), &thread.join().unwrap()).unwrap();
    format!("{:02x?}", &digest[..4])
}

fn main() {
    assert_eq!(compare("SQLite", 500, || hosted(sqlite)), "1212121212");
    assert_eq!(
        compare("OpenSSL", 100, || hosted(openssl)),
        "[ba, 78, 16, bf]"
    );
}
