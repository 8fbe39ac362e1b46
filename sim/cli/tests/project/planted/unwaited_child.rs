use std::process::Command;

#[test]
fn flaky() {
    let path = std::env::temp_dir().join(format!("receipt-{}", std::process::id()));
    let mut printer = Command::new("touch").arg(&path).spawn().unwrap(); // cause
    std::thread::yield_now();
    //narrowed= std::thread::sleep(std::time::Duration::from_millis(50));
    //fixed= printer.wait().unwrap();
    let is_printed = path.exists(); // cause
    printer.wait().unwrap();
    std::fs::remove_file(path).unwrap();
    assert!(is_printed);
}
