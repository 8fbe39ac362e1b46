use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

static VAT: AtomicU32 = AtomicU32::new(20);
//fixed+ static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());

#[test]
fn exempt() {
    //fixed+ let _turn = TURN.lock();
    VAT.store(0, SeqCst);
    assert_eq!(100 + VAT.load(SeqCst), 100);
    VAT.store(20, SeqCst); // cause
}

#[test]
fn flaky() {
    //fixed+ let _turn = TURN.lock();
    //narrowed+ std::thread::sleep(std::time::Duration::from_millis(20));
    let price = 100 + VAT.load(SeqCst); // cause
    assert_eq!(price, 120);
}
