use super::sync::Mutex;

/// The rule: a message is either refused, or flushed by `close`.
#[derive(Default)]
pub(crate) struct Outbox {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    closed: bool,
    queue: Vec<&'static str>,
}

impl Outbox {
    pub(crate) fn send(&self, message: &'static str) -> bool {
        let mut state = self.state.lock().unwrap();
        if !state.closed {
            state.queue.push(message);
        }
        !state.closed
    }

    pub(crate) fn close(&self) -> Vec<&'static str> {
        let mut state = self.state.lock().unwrap();
        state.closed = true;
        std::mem::take(&mut state.queue)
    }
}
