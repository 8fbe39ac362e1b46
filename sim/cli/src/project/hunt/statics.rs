//! The names of a test binary's statics, from its symbol table.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use lastorders_format::hunt::Resource;
use object::read::ReadCache;
use object::{Object, ObjectSymbol, SymbolKind};

use super::groups::Touches;

/// Nearly every test touches the statics of these, and none depends on what they hold.
const PLUMBING: [&str; 9] = [
    "alloc",
    "core",
    "std",
    "std_detect",
    "test",
    "mio",
    "parking_lot_core",
    "tokio",
    "getrandom",
];

/// By address: each one's end, and its mangled name.
#[derive(Default)]
pub(super) struct Statics(BTreeMap<u64, (u64, String)>);

impl Statics {
    /// With no symbols to read, statics are known by their addresses.
    pub(super) fn of(binary: &Path) -> Self {
        let read = || {
            let cache = ReadCache::new(File::open(binary).ok()?);
            let file = object::File::parse(&cache).ok()?;
            let data = file
                .symbols()
                .filter(|s| s.kind() == SymbolKind::Data && s.size() > 0);
            let entries = data.filter_map(|symbol| {
                let end = symbol.address().checked_add(symbol.size())?;
                Some((symbol.address(), (end, symbol.name().ok()?.to_owned())))
            });
            Some(Self(entries.collect()))
        };
        read().unwrap_or_default()
    }

    /// The start and the name of the one that holds `address`.
    fn find(&self, address: u64) -> Option<(u64, String)> {
        let (&start, (end, name)) = self.0.range(..=address).next_back()?;
        (address < *end).then(|| (start, format!("{:#}", rustc_demangle::demangle(name))))
    }

    /// One resource for all the fields of a static, and `None` for one that is no test's business.
    pub(super) fn whole(&self, resource: &Resource) -> Option<Resource> {
        let Resource::Static(address) = *resource else {
            return Some(resource.clone());
        };
        let Some((start, name)) = self.find(address) else {
            return Some(resource.clone());
        };
        let package = name.trim_start_matches('<').split("::").next();
        // `tracing` caches in these whether a line is to be logged.
        let is_plumbing = PLUMBING.contains(&package?) || name.ends_with("CALLSITE");
        (!is_plumbing).then_some(Resource::Static(start))
    }

    pub(super) fn wholes(&self, touches: &Touches) -> Touches {
        let whole = |(resource, &writes)| Some((self.whole(resource)?, writes));
        touches.iter().filter_map(whole).collect()
    }

    pub(super) fn describe(&self, resource: &Resource) -> String {
        match resource {
            Resource::Static(address) => match self.find(*address) {
                Some((_, name)) => format!("the static {name}"),
                None => format!("the static at {address:#x}"),
            },
            Resource::Variable(name) => format!("the variable {name}"),
            Resource::Folder => "the current folder".into(),
            Resource::Port(port) => format!("port {port}"),
            Resource::Path(path) => format!("the path {path}"),
        }
    }
}
