//! The lines of a report that say what a power failure has lost, and which sync would have saved it.

use super::Context;
use super::text::write_fact;
use super::wait_sites::lines_of;
use crate::trace::Record;

const LOSSES_SHOWN: usize = 4;

pub(super) fn write(text: &mut String, record: &Record, context: &Context<'_>) {
    for loss in record.losses.iter().take(LOSSES_SHOWN) {
        let stack = loss.stack.map(|id| context.symbols.stack(record, id));
        let lines = stack.and_then(|stack| lines_of(&stack, "", context.workspace));
        let place = lines
            .map(|lines| format!(", at {lines}"))
            .unwrap_or_default();
        write_fact(text, "lost", &format!("{}{place}", loss.what));
        write_fact(text, "lacks", &loss.lacks);
    }
}
