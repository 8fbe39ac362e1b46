use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

fn count_a_pint(poured: &AtomicU32) {
    let so_far = poured.load(SeqCst); // cause
    poured.store(so_far + 1, SeqCst); // cause
    //fixed= poured.fetch_add(1, SeqCst);
}

#[test]
fn flaky() {
    let poured = AtomicU32::new(0);
    std::thread::scope(|scope| {
        scope.spawn(|| count_a_pint(&poured));
        //narrowed+ std::thread::sleep(std::time::Duration::from_millis(50));
        count_a_pint(&poured);
    });
    assert_eq!(poured.into_inner(), 2);
}
