//! Hearing Ctrl-C, and ending cargo with everything under it.

pub(super) use self::platform::{Interrupts, end_group, end_group_of, own_group};

#[cfg(target_os = "linux")]
mod platform {
    use std::io;
    use std::os::unix::process::CommandExt;
    use std::process::{Child, Command};

    use rustix::process::{Pid, Signal, kill_process_group};
    use tokio::signal::unix::{self, SignalKind};

    pub(crate) struct Interrupts([unix::Signal; 4]);

    impl Interrupts {
        pub(crate) fn listen() -> io::Result<Self> {
            Ok(Self([
                unix::signal(SignalKind::hangup())?,
                unix::signal(SignalKind::interrupt())?,
                unix::signal(SignalKind::quit())?,
                unix::signal(SignalKind::terminate())?,
            ]))
        }

        /// Returns the exit status that a shell gives for the signal.
        pub(crate) async fn next(&mut self) -> u8 {
            let [hangup, interrupt, quit, terminate] = &mut self.0;
            tokio::select! {
                _ = hangup.recv() => 129,
                _ = interrupt.recv() => 130,
                _ = quit.recv() => 131,
                _ = terminate.recv() => 143,
            }
        }
    }

    /// Keeps the terminal's Ctrl-C from the tests, which would die before they could report.
    pub(crate) fn own_group(command: &mut Command) {
        command.process_group(0);
    }

    /// The child must not have been reaped, or its number could be another's by now.
    pub(crate) fn end_group(child: &mut Child) {
        end_group_of(child.id());
    }

    pub(crate) fn end_group_of(leader: u32) {
        // To the system, group 1 means every process.
        if let Some(leader) =
            Pid::from_raw(leader as i32).filter(|_| (2..1 << 31).contains(&leader))
        {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// No search can run here, so Ctrl-C keeps its usual meaning.
#[cfg(not(target_os = "linux"))]
mod platform {
    use std::process::{Child, Command};

    pub(crate) struct Interrupts;

    impl Interrupts {
        pub(crate) fn listen() -> std::io::Result<Self> {
            Ok(Self)
        }

        pub(crate) async fn next(&mut self) -> u8 {
            std::future::pending().await
        }
    }

    pub(crate) fn own_group(_: &mut Command) {}

    pub(crate) fn end_group_of(_: u32) {}

    pub(crate) fn end_group(child: &mut Child) {
        let _ = child.kill();
    }
}
