//! Work on other threads, while this one listens for Ctrl-C.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use indicatif::ProgressBar;

use super::launch::Halt;
use crate::project::error::Error;
use crate::project::supervise::{SETTLE, Supervisor};

/// Runs `work` on `jobs` threads, and `tick` now and then. Returns the exit status of an interruption.
pub(super) fn attend(
    supervisor: &mut Supervisor,
    halt: &Halt,
    bar: &ProgressBar,
    jobs: usize,
    work: impl Fn() -> Result<(), Error> + Sync,
    tick: impl Fn(),
) -> Result<Option<u8>, Error> {
    let mut interrupted = None;
    std::thread::scope(|scope| {
        let work = || work().inspect_err(|_| halt.wind_up.store(true, Relaxed));
        let workers = Vec::from_iter((0..jobs).map(|_| scope.spawn(work)));
        while !workers.iter().all(|worker| worker.is_finished()) {
            match (supervisor.listen(), interrupted) {
                (None, _) => tick(),
                (Some(status), None) => {
                    interrupted = Some((status, Instant::now()));
                    halt.wind_up.store(true, Relaxed);
                    let line = "\nlastorders: shrinking what was found; Ctrl-C again to quit";
                    let _ = bar.suspend(|| writeln!(io::stderr(), "{line}"));
                }
                // `timeout` sends each signal twice: to us, and to our group.
                (Some(_), Some((_, at))) if at.elapsed() < SETTLE => {}
                (Some(_), Some(_)) => halt.quit.store(true, Relaxed),
            }
        }
        let mut results = workers.into_iter().map(|worker| worker.join());
        results.try_for_each(|result| result.expect("a worker does not panic"))
    })?;
    Ok(interrupted.map(|(status, _)| status))
}
