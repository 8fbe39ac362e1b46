//! The date, other ways to read a clock, and libc's own ways to wait.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use lastorders::Kind;

use crate::support::*;

#[test]
fn the_time_of_day_varies() {
    let halves = lab().must_reach("half 0").must_reach("half 1");
    assert_clean(&halves.explore(|sim: lastorders::Sim| async move {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        sim.reached(format!("half {}", now.as_secs() / 43_200 % 2));
    }));
}

#[test]
fn the_date_is_today() {
    let today = SystemTime::now();
    always_works(lab().runs(10), move || {
        assert!(SystemTime::now().duration_since(today).unwrap() < secs(2 * 86_400));
        Ok(())
    });
}

#[test]
fn a_second_can_end_at_any_time() {
    let outcome = lab()
        .profile(lastorders::Profile::Calm)
        .explore(server(|_| async {
            let second = || UNIX_EPOCH.elapsed().unwrap().as_secs();
            let before = second();
            tokio::time::sleep(ms(5)).await;
            assert_eq!(before, second());
        }));
    assert_only(&outcome, Kind::Panic);
    assert!(outcome.findings()[0].failing_runs() < outcome.runs() / 2);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_vdso_and_the_cycle_counter_keep_the_runs_time() {
    for lab in [lab(), lastorders::__private::always_forking(lab())] {
        always_works(lab.runs(3), || {
            let raw = || rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).tv_sec;
            // SAFETY: every such processor has it.
            let cycles = || unsafe { std::arch::x86_64::_rdtsc() };
            let (began, before) = (Instant::now(), (raw(), cycles()));
            std::thread::sleep(secs(40));
            assert!((40..42).contains(&(raw() - before.0)));
            assert_eq!(u128::from(cycles() - before.1), began.elapsed().as_nanos());
            Ok(())
        });
    }
}

#[test]
fn select_waits_for_a_pipe() {
    always_works(lab().runs(20), || {
        let (reader, mut writer) = std::io::pipe()?;
        let is_ready = |tv_sec| {
            // SAFETY: the set and the timeout are locals, and `FD_SET` checks the descriptor.
            unsafe {
                let mut set = std::mem::zeroed();
                libc::FD_SET(reader.as_raw_fd(), &mut set);
                let (mut timeout, none) =
                    (libc::timeval { tv_sec, tv_usec: 0 }, std::ptr::null_mut());
                libc::select(reader.as_raw_fd() + 1, &mut set, none, none, &mut timeout) == 1
                    && libc::FD_ISSET(reader.as_raw_fd(), &set)
            }
        };
        let late = std::thread::spawn(move || {
            std::thread::sleep(secs(10));
            writer.write_all(b"x")
        });
        assert_eq!([is_ready(5), is_ready(10)], [false, true]);
        late.join().unwrap()
    });
}

#[test]
fn libcs_barrier_and_once_let_others_run() {
    // SAFETY: it is plain bytes.
    static mut BARRIER: libc::pthread_barrier_t = unsafe { std::mem::zeroed() };
    static mut ONCE: i32 = 0;
    unsafe extern "C" {
        fn pthread_once(once: *mut i32, first: extern "C" fn()) -> i32;
    }
    extern "C" fn slowly() {
        std::thread::sleep(secs(5));
    }
    for lab in [lab(), lastorders::__private::always_forking(lab())] {
        always_works(lab.runs(10), || {
            // SAFETY: both are used only through libc, and each run has them fresh.
            let meet = || unsafe {
                libc::pthread_barrier_wait(&raw mut BARRIER);
                pthread_once(&raw mut ONCE, slowly)
            };
            // SAFETY: as above.
            unsafe { libc::pthread_barrier_init(&raw mut BARRIER, std::ptr::null(), 2) };
            let (began, other) = (Instant::now(), std::thread::spawn(meet));
            assert_eq!(
                (
                    meet(),
                    began.elapsed().as_secs() >= 5,
                    other.join().unwrap()
                ),
                (0, true, 0)
            );
            Ok(())
        });
    }
}
