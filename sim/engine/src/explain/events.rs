//! A detailed run as a list of what the code itself did, each with its line.

use std::hash::BuildHasher;
use std::mem::discriminant;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::search::Workers;
use crate::trace::{
    Access, Frame, Key, Line, LineKind, Mark, MarkKind, Meaning, Millis, Mishap, Operation, Record,
    Site, Stack, StackId, Symbols, TaskId, dependency_path,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Act {
    Mark(MarkKind),
    /// Only the timeline tells of it.
    Line(LineKind),
}

/// The same event in any run: whose it is, where, of what sort, and how many such came before.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct EventId(Key, Site, u64, u32);

#[derive(Clone)]
pub(crate) struct Event {
    pub(crate) id: EventId,
    pub(crate) task: TaskId,
    pub(crate) at: Millis,
    pub(crate) step: u64,
    pub(crate) act: Act,
    /// The nearest line that is known, which may be that of its task's last wait or of its spawn.
    pub(crate) site: Site,
    pub(crate) stack: Arc<Stack>,
    /// The line of the timeline that tells of it, if one does.
    pub(crate) line: Option<usize>,
    /// How many of the run's marks came before it.
    pub(crate) marks: usize,
    pub(crate) serial: Option<u32>,
    pub(crate) touches: Vec<Access>,
    /// The failing run must have had it, though it has no mark there.
    pub(crate) is_inferred: bool,
}

impl Event {
    /// That of its task.
    pub(crate) fn key(&self) -> Key {
        self.id.0
    }

    pub(crate) fn is(&self, kind: MarkKind) -> bool {
        self.act == Act::Mark(kind)
    }

    /// An event with this one's line, which must have come just before `next` in the failing run.
    pub(super) fn inferred(&self, act: Act, next: &Self) -> Self {
        Self {
            act,
            task: next.task,
            at: next.at,
            step: next.step,
            marks: next.marks,
            line: None,
            is_inferred: true,
            ..self.clone()
        }
    }

    /// Addresses differ from run to run, so both must be of one.
    pub(crate) fn shares_with(&self, other: &Self) -> bool {
        let is_shared = |own: &Access| other.touches.iter().any(|other| own.object == other.object);
        self.touches.iter().any(is_shared)
    }

    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        let conflicts = |own: &Access| other.touches.iter().any(|&other| own.conflicts_with(other));
        self.touches.iter().any(conflicts)
    }

    /// It is named in a cause only for want of a better.
    pub(crate) fn is_weak(&self) -> bool {
        !self.is_users() || self.is_a_count() || self.is_an_unlock()
    }

    pub(crate) fn is_users(&self) -> bool {
        dependency_path(self.site.file).is_none()
    }

    /// A change to a reference count, which the code seldom looks at.
    pub(crate) fn is_a_count(&self) -> bool {
        self.touches
            .iter()
            .any(|touch| touch.operation == Operation::Update)
    }

    /// Who lets go of a lock first seldom matters apart from who takes it first.
    pub(super) fn is_an_unlock(&self) -> bool {
        let unlocks = |frame: &Frame| frame.function.ends_with("unlock");
        self.stack.plumbing().iter().any(unlocks)
    }

    /// An atomic operation inside a channel or the like, of which one call makes many.
    pub(crate) fn is_a_detail(&self) -> bool {
        let is_a_lock = self.stack.meaning() == Some(Meaning::Lock);
        let is_direct = || {
            self.stack
                .plumbing()
                .iter()
                .all(|frame| frame.is_in("core", &[]))
        };
        matches!(self.act, Act::Mark(MarkKind::Atomic { .. })) && !is_a_lock && !is_direct()
    }
}

pub(crate) struct Trace {
    pub(crate) record: Arc<Record>,
    pub(crate) events: Vec<Event>,
    pub(super) indexes: FxHashMap<EventId, usize>,
}

impl Trace {
    pub(super) fn of(record: Arc<Record>, workers: &Workers) -> Self {
        let mut reader = Reader {
            record: &record,
            symbols: &workers.symbols,
            workspace: &workers.setup.rules.workspace,
            readings: FxHashMap::default(),
            counts: FxHashMap::default(),
            sites: FxHashMap::default(),
            events: Vec::new(),
        };
        let marks = &record.marks;
        let is_marked =
            |line: &Line| line.step >= marks.from && marks.until.is_none_or(|end| line.step < end);
        let lines = record.timeline.iter().enumerate();
        let mut lines = lines.filter(|(_, line)| is_marked(line)).peekable();
        let mut touches = &marks.touches[..];
        for index in 0..=marks.kept.len() {
            while let Some((number, line)) = lines.next_if(|(_, line)| line.marks <= index) {
                reader.add_line(number, line);
            }
            let own;
            (own, touches) = touches.split_at(touches.partition_point(|touch| touch.0 <= index));
            if let Some(mark) = marks.kept.get(index) {
                let next = lines.peek().filter(|(_, line)| tells_of(line, mark, index));
                let touches = own.iter().map(|touch| touch.1).collect();
                if reader.add_mark(index, mark, next.map(|line| line.0), touches) && next.is_some()
                {
                    lines.next();
                }
            }
        }
        let events = reader.events;
        let indexes = events.iter().map(|event| event.id).zip(0..).collect();
        Self {
            record,
            events,
            indexes,
        }
    }
}

/// Whether `line` puts the call of the mark at `index` into words.
fn tells_of(line: &Line, mark: &Mark, index: usize) -> bool {
    let fits = match mark.kind {
        MarkKind::Spawn => line.kind == LineKind::Spawn,
        MarkKind::Call | MarkKind::Resume => is_a_call(line) && mark.stack.is_some(),
        _ => false,
    };
    fits && (line.marks, line.task, line.step) == (index + 1, mark.task, mark.step)
}

fn is_a_call(line: &Line) -> bool {
    let is_the_kernels = matches!(line.kind, LineKind::Send | LineKind::Link);
    !line.choice && (is_the_kernels || line.stack.is_some() && line.kind != LineKind::Wake)
}

/// What a stack says of each mark of one kind that has it.
#[derive(Clone)]
struct Reading {
    stack: Arc<Stack>,
    site: Option<Site>,
    is_the_codes: bool,
    /// The path that the call took through the libraries.
    path: u64,
}

struct Reader<'a> {
    record: &'a Record,
    symbols: &'a Symbols,
    workspace: &'a Path,
    readings: FxHashMap<(StackId, u64), Reading>,
    counts: FxHashMap<(Key, Site, u64), u32>,
    /// The line at which each task was last seen.
    sites: FxHashMap<TaskId, Site>,
    events: Vec<Event>,
}

impl Reader<'_> {
    fn read(&mut self, stack: Option<StackId>, kind: MarkKind) -> Reading {
        let sort = FxBuildHasher.hash_one(discriminant(&kind));
        let read = || {
            let stack = stack
                .map(|id| self.symbols.stack(self.record, id))
                .unwrap_or_default();
            let frames = stack.plumbing().iter().filter(|frame| !frame.is_the_labs());
            Reading {
                site: stack.line().map(|site| site.within(self.workspace)),
                is_the_codes: is_the_codes(kind, &stack),
                path: FxBuildHasher
                    .hash_one((sort, Vec::from_iter(frames.map(|frame| frame.site)))),
                stack,
            }
        };
        let key = (stack.unwrap_or(0), sort);
        self.readings.entry(key).or_insert_with(read).clone()
    }

    fn last_site(&self, task: TaskId) -> Site {
        self.sites
            .get(&task)
            .copied()
            .unwrap_or(self.record.tasks[task].site)
    }

    fn id(&mut self, task: TaskId, site: Site, sort: u64) -> EventId {
        let key = self.record.tasks[task].key;
        let count = self.counts.entry((key, site, sort)).or_default();
        *count += 1;
        EventId(key, site, sort, *count)
    }

    /// Returns whether it is an event.
    fn add_mark(
        &mut self,
        index: usize,
        mark: &Mark,
        line: Option<usize>,
        mut touches: Vec<Access>,
    ) -> bool {
        let Reading {
            stack,
            site,
            is_the_codes,
            path,
        } = self.read(mark.stack, mark.kind);
        let is_a_draw = matches!(mark.kind, MarkKind::Random(_) | MarkKind::Select { .. });
        if !(is_the_codes || is_a_draw || mark.stack.is_none() || line.is_some()) {
            return false;
        }
        if matches!(mark.kind, MarkKind::Atomic { .. }) && stack.meaning() == Some(Meaning::Count) {
            touches
                .iter_mut()
                .for_each(|touch| touch.operation = Operation::Update);
        }
        let site = site
            .filter(|_| is_the_codes)
            .unwrap_or(self.last_site(mark.task));
        self.sites.insert(mark.task, site);
        let child = line.filter(|_| mark.kind == MarkKind::Spawn);
        // What a library spawns for the code, such as a call on a file, is the caller's doing.
        if let Some(child) = child.and_then(|line| self.record.timeline[line].target)
            && dependency_path(self.record.tasks[child].site.file).is_some()
        {
            self.sites.insert(child, site);
        }
        let id = self.id(mark.task, site, path);
        self.events.push(Event {
            id,
            task: mark.task,
            at: mark.at,
            step: mark.step,
            act: Act::Mark(mark.kind),
            site,
            stack,
            line,
            marks: index,
            serial: Some(mark.serial),
            touches,
            is_inferred: false,
        });
        true
    }

    fn add_line(&mut self, number: usize, line: &Line) {
        let reading = self.read(line.stack, MarkKind::Call);
        let spawn_site = |task: TaskId| self.record.tasks[task].site;
        let site = match line.kind {
            LineKind::Spawn => line.target.map(spawn_site),
            LineKind::End | LineKind::Return | LineKind::Stop | LineKind::Moment => {
                Some(spawn_site(line.task))
            }
            LineKind::Panic => self.record.mishaps.iter().find_map(|mishap| match mishap {
                Mishap::Panic(task, panic) if *task == line.task => panic.site,
                Mishap::Check(added_at, panic) if line.task == 0 => panic.site.or(Some(*added_at)),
                _ => None,
            }),
            LineKind::Reached
            | LineKind::Promise
            | LineKind::Broken
            | LineKind::Crash
            | LineKind::Partition => None,
            _ if is_a_call(line) && line.stack.is_some() => reading.site,
            _ => return,
        };
        let site = site.unwrap_or(self.last_site(line.task));
        let id = self.id(line.task, site, line.kind as u64);
        self.events.push(Event {
            id,
            task: line.task,
            at: line.at,
            step: line.step,
            act: Act::Line(line.kind),
            site,
            stack: reading.stack,
            line: Some(number),
            marks: line.marks,
            serial: None,
            touches: Vec::new(),
            is_inferred: false,
        });
    }
}

/// Whether the code has asked for this, and not its runtime for reasons of its own.
fn is_the_codes(kind: MarkKind, stack: &Stack) -> bool {
    let plumbing = stack.plumbing();
    let in_runtime =
        |frame: &Frame, path: &[&str]| frame.is_in("tokio", &[&["runtime"], path].concat());
    let has = |path: &[&str]| plumbing.iter().any(|frame| in_runtime(frame, path));
    let panics = plumbing
        .iter()
        .any(|frame| frame.is_in("std", &["panicking"]) && frame.name().contains("panic"));
    if panics
        || stack.cause().is_none()
        || ["runtime", "builder", "mod"]
            .iter()
            .any(|file| has(&[file]))
    {
        return false;
    }
    // A socket and a `JoinHandle` are parts of the runtime, and yet the code's to use.
    let is_a_handle = has(&["task", "join"]) || has(&["task", "abort"]);
    let is_bookkeeping =
        |frame: &Frame| in_runtime(frame, &[]) && !in_runtime(frame, &["io", "registration"]);
    let keeps_books = !is_a_handle && plumbing.iter().any(is_bookkeeping);
    match kind {
        MarkKind::Atomic { .. } => {
            let is_incidental = |frame: &Frame| {
                ["tracing", "tracing_core"]
                    .iter()
                    .any(|name| frame.is_in(name, &[]))
                    || ["thread", "io"]
                        .iter()
                        .any(|module| frame.is_in("std", &[module]))
                    || frame.is_the_labs()
            };
            !keeps_books && !plumbing.iter().any(is_incidental)
        }
        MarkKind::Call => !keeps_books,
        MarkKind::Clock => plumbing
            .last()
            .is_some_and(|call| ["now", "elapsed"].contains(&&*call.name())),
        _ => true,
    }
}
