//! Answers the calls of one thread of a child, until it ends.

use std::ffi::{c_int, c_long};

use libc::{FUTEX_WAIT, FUTEX_WAIT_BITSET, timespec};

use super::peer::{Died, Family, Peer};
use super::{as_a_clone, exec, start_process};
use crate::agent::link::{Order, Report, Request, Resumption};
use crate::call::{Call, Errno, Reply};
use crate::host::{Clock, Host};
use crate::platform::affinity::allowed_bytes;
use crate::platform::syscalls::{Answer, Arguments, Caller, Stop};
use crate::platform::time::to_duration;
use crate::process_call::{Action, ProcessCall};

/// Calls that only ask about the machine, or change only the caller's own process.
const HARMLESS: &[c_long] = &[
    libc::SYS_uname,
    libc::SYS_sysinfo,
    libc::SYS_times,
    libc::SYS_getrusage,
    libc::SYS_getrlimit,
    libc::SYS_setrlimit,
    libc::SYS_prlimit64,
    libc::SYS_getpriority,
    libc::SYS_getcpu,
    libc::SYS_clock_getres,
    libc::SYS_capget,
    libc::SYS_mlock,
    libc::SYS_munlock,
    libc::SYS_membarrier,
    libc::SYS_sched_getparam,
    libc::SYS_sched_getscheduler,
    libc::SYS_sched_get_priority_max,
    libc::SYS_sched_get_priority_min,
    libc::SYS_get_mempolicy,
    libc::SYS_pkey_alloc,
    libc::SYS_pkey_free,
    libc::SYS_pkey_mprotect,
];

/// A signal's handler makes these fail, even if it asks for calls to be restarted.
const NEVER_RESTARTED: &[c_long] = &[
    libc::SYS_pause,
    libc::SYS_rt_sigsuspend,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_poll,
    libc::SYS_ppoll,
    libc::SYS_select,
    libc::SYS_pselect6,
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
];

/// The thread has ended.
struct Ended;

struct Proxy<'a> {
    caller: Caller<'a>,
    peer: Peer,
    /// The word that the kernel clears when the thread ends, which a join waits on.
    joined_at: c_long,
}

/// Gives `peer` a proxy. It starts with these signals blocked.
pub(super) fn start(caller: &Caller<'_>, peer: Peer, blocked: u64, joined_at: c_long) {
    let pid = peer.child.pid;
    let main = move |host: &dyn Host| {
        let caller = Caller::of(peer.child, host);
        let begun = caller.ask(Call::Process(ProcessCall::BeginThread(blocked)));
        if matches!(begun, Ok(Reply::Gone { .. })) {
            return;
        }
        let mut proxy = Proxy {
            caller,
            peer,
            joined_at,
        };
        let Err(Ended) = proxy.serve();
    };
    caller.host.start_proxy(pid, Box::new(main));
}

impl Proxy<'_> {
    fn serve(&mut self) -> Result<std::convert::Infallible, Ended> {
        let mut order = Order::Return(0);
        loop {
            let mut next = match self.peer.exchange(order) {
                Ok(Report::Calls(request)) => Resumption {
                    request,
                    restarts: true,
                    result: 0,
                    blocked: 0,
                },
                Ok(Report::Handled(then)) => {
                    self.block(then.blocked);
                    then
                }
                Ok(Report::Arrived(_) | Report::Made(_)) => return Err(self.exit(libc::SIGSYS)),
                Err(Died(status)) => return Err(self.exit(status)),
            };
            order = self.finish(&mut next)?;
        }
    }

    /// Makes the call if it has yet to be made, and then delivers a signal if there is one.
    fn finish(&mut self, next: &mut Resumption) -> Result<Order, Ended> {
        let Request(number, arguments) = next.request;
        loop {
            let mut was_interrupted = false;
            if next.restarts {
                next.result = match self.call(number, arguments)? {
                    Ok(result) => result,
                    Err(Stop::Fails(errno)) => {
                        was_interrupted = errno == Errno::Interrupted;
                        -(errno as c_long)
                    }
                    Err(Stop::Passes | Stop::IsUnknown) => return Ok(Order::Pass),
                };
            }
            let taken = self.caller.ask(Call::Process(ProcessCall::TakeSignal));
            let blocked_before = self.caller.blocked_before.take();
            match taken {
                Ok(Reply::Gone { only_the_thread }) => {
                    if !only_the_thread {
                        self.peer.kill();
                    }
                    return Err(Ended);
                }
                Ok(Reply::Signal(taken)) => {
                    let may_restart = taken.action.flags & Action::RESTART != 0
                        && !NEVER_RESTARTED.contains(&number);
                    next.restarts = was_interrupted && may_restart;
                    next.blocked = blocked_before.unwrap_or(taken.blocked);
                    return Ok(Order::Handle {
                        handler: taken.action.handler,
                        signal: taken.signal.0,
                        sender: taken.sender.0,
                        then: *next,
                    });
                }
                _ => blocked_before
                    .into_iter()
                    .for_each(|before| self.block(before)),
            }
            if !was_interrupted {
                return Ok(Order::Return(next.result));
            }
        }
    }

    fn block(&self, add: u64) {
        let _ = self.caller.process(ProcessCall::Block { keep: 0, add });
    }

    fn exit(&self, status: c_int) -> Ended {
        let _ = self.caller.process(ProcessCall::Exit(status));
        self.peer.kill();
        Ended
    }

    fn call(&mut self, number: c_long, arguments: Arguments) -> Result<Answer, Ended> {
        let (caller, [first, second, third, ..]) = (&self.caller, arguments);
        let is_first_thread = self.peer.thread == self.peer.child.real;
        Ok(match number {
            libc::SYS_exit_group => return Err(self.exit((first as c_int & 0xFF) << 8)),
            libc::SYS_exit => return Err(self.end_thread(arguments)),
            libc::SYS_futex => self.futex(arguments),
            libc::SYS_clone3 => Err(Errno::NoSuchCall.into()),
            libc::SYS_clone | libc::SYS_fork | libc::SYS_vfork => self.clone(number, arguments),
            libc::SYS_execve => exec::exec(
                caller,
                &mut self.peer,
                [libc::AT_FDCWD.into(), first, second, third, 0, 0],
            ),
            libc::SYS_execveat => exec::exec(caller, &mut self.peer, arguments),
            libc::SYS_mmap => self.map(arguments),
            libc::SYS_gettid if is_first_thread => Ok(self.peer.child.pid.0.into()),
            libc::SYS_gettid => Ok(self.peer.thread.into()),
            libc::SYS_set_tid_address => {
                self.joined_at = first;
                Err(Stop::Passes)
            }
            // The run keeps all of its threads on one processor, which the code must not see.
            libc::SYS_sched_getaffinity => {
                let set = allowed_bytes();
                let set = &set[..set.len().min(second as usize)];
                caller.put_bytes(third, set).map(|()| set.len() as i64)
            }
            libc::SYS_sched_setaffinity | libc::SYS_setpriority => Ok(0),
            _ => match caller.dispatch(number, arguments) {
                Err(Stop::IsUnknown)
                    if HARMLESS.contains(&number) || is_a_harmless_control(number, first) =>
                {
                    Err(Stop::Passes)
                }
                Err(Stop::IsUnknown) => {
                    caller.refuse(&format!("system call {number}, in a child process"))
                }
                answer => answer,
            },
        })
    }

    /// Futexes of different processes must differ, and no address has these bits.
    fn futex_key(&self, address: c_long) -> usize {
        address as usize | ((self.peer.child.pid.0 as usize & 0x3FFF) + 1) << 48
    }

    fn futex(&self, [address, operation, value, timeout, ..]: Arguments) -> Answer {
        let (host, key, operation) = (
            self.caller.host,
            self.futex_key(address),
            operation as c_int,
        );
        let clock = match operation & libc::FUTEX_CLOCK_REALTIME {
            0 => Clock::Monotonic,
            _ => Clock::Wall,
        };
        match operation & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME) {
            kind @ (FUTEX_WAIT | FUTEX_WAIT_BITSET) => {
                let timeout = self
                    .caller
                    .get_if::<timespec>(timeout)?
                    .map(|time| match kind {
                        FUTEX_WAIT => to_duration(&time),
                        _ => to_duration(&time).saturating_sub(host.now(clock)),
                    });
                if self.caller.get::<u32>(address)? != value as u32 {
                    return Err(Errno::WouldBlock.into());
                }
                host.wait(key, None, timeout)
                    .then_some(0)
                    .ok_or(Errno::TimedOut.into())
            }
            libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => Ok(host.wake(key, value as u32).into()),
            // Those that would have been moved wake for nothing, as any waiter may.
            libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE => Ok(host.wake(key, u32::MAX).into()),
            _ => self
                .caller
                .refuse("a futex operation other than a wait or a wake"),
        }
    }

    fn clone(&self, number: c_long, arguments: Arguments) -> Answer {
        let (caller, (mut arguments, waits)) = (&self.caller, as_a_clone(number, arguments));
        let blocked = caller.process(ProcessCall::Block {
            keep: u64::MAX,
            add: 0,
        })? as u64;
        let has = |flag: c_int| arguments[0] & c_long::from(flag) != 0;
        if !has(libc::CLONE_THREAD) {
            // The run's process can then reap it, and read its memory.
            arguments[0] |= c_long::from(libc::CLONE_PARENT);
            return start_process(caller, blocked, waits, || {
                self.peer.make(Order::Clone(arguments))
            });
        }
        let joined_at = if has(libc::CLONE_CHILD_CLEARTID) {
            arguments[3]
        } else {
            0
        };
        let slot = Family::prepare(caller)?.next_slot(caller)?;
        let thread = self.peer.make(Order::Clone(arguments))?;
        start(
            caller,
            Peer::arriving(caller, slot, self.peer.child, thread as c_int)?,
            blocked,
            joined_at,
        );
        Ok(thread)
    }

    fn end_thread(&self, arguments: Arguments) -> Ended {
        let reply = self.caller.ask(Call::Process(ProcessCall::EndThread));
        if !matches!(
            reply,
            Ok(Reply::Gone {
                only_the_thread: true
            })
        ) {
            self.peer.kill();
            return Ended;
        }
        // The real first thread stays, as its process's memory is reached through it.
        if self.peer.thread == self.peer.child.real {
            let _ = self.caller.put_if(self.joined_at, 0_u32);
        } else {
            self.peer
                .tell(Order::Make(Request(libc::SYS_exit, arguments)));
        }
        // Whoever joins it may free its stack, so it must really be gone first.
        while self
            .caller
            .get::<u32>(self.joined_at)
            .is_ok_and(|id| id != 0)
        {
            std::thread::yield_now();
        }
        self.caller
            .host
            .wake(self.futex_key(self.joined_at), u32::MAX);
        Ended
    }

    fn map(&self, arguments: Arguments) -> Answer {
        let (path, mode) = self.caller.backing(arguments)?;
        let path = self.peer.fill_scratch(path.as_bytes_with_nul())?;
        let mut real = arguments;
        real[4] = self
            .peer
            .call(libc::SYS_open, [path, mode.into(), 0, 0, 0, 0])?;
        let start = self.peer.call(libc::SYS_mmap, real);
        self.peer.call(libc::SYS_close, [real[4], 0, 0, 0, 0, 0])?;
        self.caller.mapped(arguments, start?)
    }
}

fn is_a_harmless_control(number: c_long, option: c_long) -> bool {
    const PR_SET_SYSCALL_USER_DISPATCH: c_int = 59;
    let escapes = [
        PR_SET_SYSCALL_USER_DISPATCH,
        libc::PR_SET_SECCOMP,
        libc::PR_SET_DUMPABLE,
    ];
    number == libc::SYS_prctl && !escapes.contains(&(option as c_int))
}
