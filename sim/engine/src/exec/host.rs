//! How a run answers its threads' calls to libc.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lastorders_format::text::uncoloured;
use lastorders_os::{
    self as os, Access, Call, Clock, Death, Errno, Futex, Gate, Host, Pid, Reply, Signal,
    ThreadStart,
};

use super::run::State;
use super::thread::{Starting, Thread};
use crate::machine::{Pause, Spin, Spot};
use crate::trace::{Form, LineKind, MarkKind, Object, Operation, millis};

const OUTPUT_BYTES: usize = 1 << 20;
const DRIFT_NANOS: u64 = 100;
/// After this many reads with no wait, the clock stops drifting, so that a loop on it repeats itself.
const DRIFTING_READS: u32 = 4_096;
/// What a round of a loop that makes no call at all counts for. Noticing one takes long.
const SILENT_SPIN: u32 = 1_024;
/// A contended lock may be held by a thread outside the run, which lets go in real time. That is
/// all but certain if no other actor of the run is part-way through its work.
const LOCK_PATIENCE: Duration = Duration::from_millis(50);
const SHORT_LOCK_PATIENCE: Duration = Duration::from_micros(100);
/// How long a thread outside the run gets to answer, once the run has woken it.
const STRANGER_PATIENCE: Duration = Duration::from_millis(250);
const PROXY_STACK_BYTES: usize = 512 << 10;
/// Joins wait at addresses that no memory has.
const FIRST_JOIN: usize = usize::MAX / 2;

impl Thread {
    /// Returns false if `timeout` passed first, and `None` if the run ended.
    pub(super) fn block(
        &self,
        address: Option<usize>,
        timeout: Option<Duration>,
        on_a_lock: bool,
    ) -> Option<bool> {
        let is_interrupted = |state: &mut State| state.kernel.is_interrupted(&state.machine);
        if self.is_proxy.get()
            && (address.is_some() || timeout.is_some())
            && self.run.locked(is_interrupted)?
        {
            return Some(true);
        }
        let timeout = timeout.map(millis);
        self.note_blocked();
        let holds_a_worker =
            self.is_carrier && self.may_switch.get() && self.run.program.holds_a_worker(self);
        let timed_out = self.pause(|state, actor| {
            if let Some(address) = address {
                state.machine.wait_on(address, actor);
            }
            if holds_a_worker {
                state.machine.block_worker(actor);
            }
            Pause::Blocked { timeout, on_a_lock }
        })?;
        self.note_unblocked();
        if let Some(address) = address {
            // std takes a contended lock in code that no hook sees.
            self.touch(Object::Memory(address, 0), Operation::Write);
        }
        Some(!timed_out)
    }

    /// How long to wait for real first, in case the one to wake this thread is outside the run.
    fn patience(&self, futex: &Futex<'_>) -> Option<Duration> {
        if self.run.has_own_process {
            return None;
        }
        if !futex.may_be_a_lock() {
            return self.woke_a_stranger.take().then_some(STRANGER_PATIENCE);
        }
        let is_alone = !self
            .run
            .locked(|state| state.machine.has_company(self.actor.get()))?;
        Some(if is_alone {
            LOCK_PATIENCE
        } else {
            SHORT_LOCK_PATIENCE
        })
    }

    pub(super) fn flush_line(&self) {
        if self.run.is_detailed && !self.line.borrow().is_empty() {
            let text = String::from_utf8_lossy(&self.line.take()).into_owned();
            self.run.locked(|state| {
                for line in text.lines() {
                    state
                        .machine
                        .log(state.machine.current(), LineKind::Print, |_| {
                            // Loggers colour their lines even with no terminal.
                            uncoloured(line)
                        });
                }
            });
        }
    }
}

impl Host for Thread {
    fn now(&self, clock: Clock) -> Duration {
        let run = &self.run;
        self.clock_reads.set(self.clock_reads.get().wrapping_add(1));
        run.program.before_call(self);
        let reads = self.reads_in_a_row.get().saturating_add(1);
        self.reads_in_a_row.set(reads);
        if run.policy.clock_drifts && reads <= DRIFTING_READS {
            run.drift.fetch_add(DRIFT_NANOS, Relaxed);
        } else if reads > DRIFTING_READS {
            self.may_be_looping(0, 1);
        }
        if clock == Clock::Wall {
            run.has_read_the_date.store(true, Relaxed);
        }
        run.clocks()[clock as usize] + self.reads_clock(clock)
    }

    fn cycles(&self) -> u64 {
        let drift = if self.run.policy.clock_drifts {
            DRIFT_NANOS
        } else {
            0
        };
        self.run.spend(drift);
        self.run.clocks()[0].as_nanos() as u64
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.draw_random(bytes);
    }

    fn sleep(&self, time: Duration) {
        if time.is_zero() {
            self.yield_now();
        } else if self.block(None, Some(time), false).is_none() {
            self.park_for_ever();
        }
    }

    fn yield_now(&self) {
        self.note_blocked();
        if self.pause(|_, _| Pause::Yielded).is_none() {
            self.park_for_ever();
        }
        self.note_unblocked();
    }

    fn wait(&self, address: usize, futex: Option<&Futex<'_>>, timeout: Option<Duration>) -> bool {
        if timeout == Some(Duration::ZERO) {
            return false;
        }
        let Some(futex) = futex else {
            return self
                .block(Some(address), timeout, false)
                .unwrap_or_else(|| self.park_for_ever());
        };
        if self
            .patience(futex)
            .is_some_and(|patience| futex.wait_for_real(Some(patience)))
        {
            return true;
        }
        let block = || {
            self.block(
                Some(address),
                timeout,
                futex.may_be_a_lock() && timeout.is_none(),
            )
        };
        let was_woken = if self.run.has_own_process {
            block()
        } else {
            futex.watched(&self.run.unblocked_from_outside, block)
        };
        was_woken.unwrap_or_else(|| {
            if self.is_carrier {
                self.park_for_ever();
            }
            // It may belong to a pool that lives as long as the process, which other tests need.
            self.leave();
            os::on_any_processor();
            futex.wait_for_real(None)
        })
    }

    fn wake(&self, address: usize, count: u32) -> u32 {
        self.mark(MarkKind::Call);
        let woken = self
            .run
            .locked(|state| {
                self.notice_unseen_writes(&mut state.machine);
                state.machine.wake(address, count)
            })
            .unwrap_or(0);
        if woken > 0 {
            self.locate_wake();
        }
        // Where atomic operations are seen, the next one is a checkpoint anyway.
        if woken > 0 && !self.run.is_instrumented {
            self.checkpoint(Spot::Wake);
        }
        woken
    }

    fn woke_a_stranger(&self) {
        self.woke_a_stranger.set(true);
        self.run.locked(|state| {
            if state.evidence.is_patient {
                state.machine.linger_when_idle();
            }
        });
    }

    fn starting_thread(&self) -> ThreadStart {
        let (run, gate) = (self.run.clone(), Arc::<Gate>::default());
        let is_for_a_pool = matches!(self.starting.get(), Starting::PoolThread);
        let stack = || self.spawns_from.get().unwrap_or_else(|| self.stack());
        let stack = (!is_for_a_pool).then(stack);
        let actor = run.locked(|state| {
            let machine = &mut state.machine;
            let actor = match stack {
                None => machine.add_errand(true),
                Some(stack) => {
                    let site = machine.record().tasks[machine.current()].site;
                    let process = match self.starting.get() {
                        Starting::Proxy(process) => process,
                        _ => 0,
                    };
                    let is_new = process != machine.current_process();
                    let name = machine.record().tasks[machine.current()].name.clone();
                    let task = machine.spawn(
                        site,
                        if is_new {
                            Form::Process(stack)
                        } else {
                            Form::Thread(stack)
                        },
                        true,
                    );
                    // Until it runs a program of its own, it has the command of the child that forked it.
                    if is_new && machine.current_process() > 0 {
                        machine.record_mut().tasks[task].name = name;
                    }
                    machine.record_mut().tasks[task].process = process;
                    machine.add_thread(task)
                }
            };
            machine.give_thread(actor);
            state.slot(actor).gate = Some(gate.clone());
            actor
        });
        self.starting
            .set(actor.map_or(Starting::Nothing, Starting::Actor));
        Box::new(move || {
            let Some(actor) = actor else { return };
            gate.pass(None);
            let thread = Thread::join(run, gate, actor, false);
            thread.may_switch.set(!is_for_a_pool);
            if thread.resumed(actor, None).is_none() {
                thread.park_for_ever();
            }
        })
    }

    fn started_thread(&self, thread: Option<usize>) {
        let Starting::Actor(id) = self.starting.take() else {
            return;
        };
        let is_a_thread = self.run.locked(|state| {
            let (is_a_thread, task) = (
                state.machine.task_of_thread(id).is_some(),
                state.machine.task_of(id),
            );
            match thread {
                Some(thread) => drop(state.by_pthread.insert(thread, id)),
                None => state.machine.escaped(
                    task,
                    "the system has no more threads to give",
                    "Start fewer at once, or raise `ulimit -u`.",
                    None,
                ),
            }
            if thread.is_none() {
                state.machine.abandon_actor(id);
            }
            is_a_thread
        });
        if is_a_thread == Some(true) {
            self.checkpoint(Spot::Spawn);
        }
    }

    fn join(&self, thread: usize) {
        self.touch(Object::Thread(thread), Operation::Read);
        while let Some(Some(actor)) = self
            .run
            .locked(|state| state.by_pthread.get(&thread).copied())
        {
            self.note_joining(actor);
            self.block(Some(FIRST_JOIN + actor), None, false)
                .unwrap_or_else(|| self.park_for_ever());
        }
    }

    fn thread_ended(&self) {
        self.flush_line();
        let (actor, panic) = (self.actor.get(), self.panics.take().pop());
        self.run.locked(|state| {
            let machine = &mut state.machine;
            self.notice_unseen_writes(machine);
            if let Some((task, panic)) = machine.task_of_thread(actor).zip(panic) {
                machine.task_panicked(task, panic);
            }
            machine.touch(Object::Thread(os::own_pthread()), Operation::Write);
            if let Some(first) = state.by_pthread.remove(&os::own_pthread()) {
                machine.wake(FIRST_JOIN + first, u32::MAX);
            }
            machine.pause(actor, Pause::Finished);
        });
        self.leave();
        self.pass_turn(None);
    }

    fn call(&self, call: Call<'_>) -> Result<Reply, Errno> {
        self.call_kernel(call)
    }

    fn printed(&self, bytes: &[u8]) -> bool {
        if self.run.keeps_output {
            self.run.locked(|state| {
                let output = &mut state.machine.record_mut().output;
                output.extend(bytes.iter().take(OUTPUT_BYTES.saturating_sub(output.len())));
            });
        }
        if self.keeps_line.get() {
            self.line.borrow_mut().extend(bytes);
        } else if self.run.is_detailed && !self.is_quiet.get() {
            self.line.borrow_mut().extend(bytes);
            if bytes.ends_with(b"\n") {
                self.flush_line();
            }
        }
        true
    }

    fn uses_signal(&self, signal: Signal) {
        self.needs_process("the code listens for a signal");
        self.run.locked(|state| state.machine.listens_for(signal));
    }

    fn refused(&self, call: &str) {
        let stack = Some(self.stack());
        let advice = "The lab cannot simulate this, so it made the call fail. Give the code a stand-in for it under test.";
        self.run.locked(|state| {
            let (task, headline) = (state.machine.current(), format!("the code uses {call}"));
            state.machine.escaped(task, &headline, advice, stack);
        });
    }

    fn dying(&self, death: Death) {
        let ends_its_node = |state: &mut State| state.machine.ends_its_node_by_exit();
        match death {
            Death::Exit(status) if !self.run.has_own_process => {
                // std lets only one thread ever call `exit`, so the tests could never end after this.
                let _ = writeln!(
                    std::io::stderr(),
                    "lastorders: a run calls exit({status}). Set `isolate(true)` to search on past that."
                );
                os::exit_at_once(101);
            }
            Death::Exit(0) if self.run.locked(ends_its_node) == Some(true) => {
                self.block(None, None, false);
            }
            Death::Abort if std::thread::panicking() => {
                self.run.died(death, Some(self.panics.take()))
            }
            _ => {
                self.run.crash.get_or_init(|| death);
                self.run.done.open();
            }
        }
        self.park_for_ever();
    }

    fn atomic(&self, calls: &[u32], operate: &mut dyn FnMut() -> Access) {
        if self.is_tracked.get() {
            self.watch_atomic(calls, operate);
        }
    }

    fn uses_lock(&self, address: usize, may_switch: bool) {
        if may_switch {
            self.checkpoint(Spot::Call);
            self.may_be_looping(address as u64, 1);
        }
        self.touch(Object::Memory(address, 0), Operation::Write);
    }

    fn is_an_idle_lane(&self, epoll: os::Fd) -> bool {
        let is_traced = self.run.is_tracing || self.run.is_detailed || self.may_switch.get();
        !is_traced && self.run.locked(|state| state.kernel.is_an_idle_lane(epoll)) == Some(true)
    }

    fn is_spawning(&self, is: bool) {
        self.spawns_from.set(is.then(|| self.stack()));
    }

    fn start_proxy(&self, pid: Pid, main: lastorders_os::ProxyMain) {
        let Some(Some(process)) = self.run.locked(|state| state.kernel.process_of(pid)) else {
            return;
        };
        let serve = move || {
            if let Some(thread) = Thread::current() {
                thread.is_proxy.set(true);
                os::unhosted(|| main(&*thread));
            }
        };
        self.starting.set(Starting::Proxy(process));
        // A failure to start it has been reported through the host.
        let builder = std::thread::Builder::new().stack_size(PROXY_STACK_BYTES);
        self.uninterrupted(|| os::hosted(|| drop(builder.spawn(serve))));
    }

    fn spins(&self) {
        if self.may_switch.get() {
            self.give_way(Spin {
                operations: SILENT_SPIN,
                is_proven: true,
                is_long: true,
            });
        }
    }
}
