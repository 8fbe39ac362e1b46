use std::{fs, thread};

fn save(path: &std::path::Path, text: &str) {
    fs::write(path, text).unwrap(); // cause
    //fixed= fs::write(path.with_extension("new"), text).unwrap();
    //fixed+ fs::rename(path.with_extension("new"), path).unwrap();
}

#[test]
fn flaky() {
    let path = std::env::temp_dir().join(format!("prices-{}", std::process::id()));
    fs::write(&path, "old").unwrap();
    let prices = thread::scope(|scope| {
        scope.spawn(|| save(&path, "new"));
        //narrowed+ thread::sleep(std::time::Duration::from_millis(10));
        fs::read_to_string(&path).unwrap() // cause
    });
    fs::remove_file(path).unwrap();
    assert_eq!(prices.len(), 3);
}
