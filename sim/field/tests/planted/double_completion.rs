//! A call finishes as it is cancelled, and both sides reply before either marks it done.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use lastorders::Sim;

#[derive(Default)]
struct Call {
    is_done: AtomicBool,
    writer: tokio::sync::Mutex<()>,
    replies: Mutex<Vec<&'static str>>,
}

impl Call {
    async fn complete(&self, reply: &'static str, is_repaired: bool) {
        let was_done = match is_repaired {
            true => self.is_done.swap(true, SeqCst),
            false => self.is_done.load(SeqCst),
        };
        if !was_done {
            let _writer = self.writer.lock().await;
            self.replies.lock().unwrap().push(reply);
            self.is_done.store(true, SeqCst);
        }
    }
}

pub async fn scenario(sim: Sim, is_repaired: bool) {
    let call = Arc::<Call>::default();
    let (for_handler, for_check) = (call.clone(), call.clone());
    sim.server("server", |stop| async move {
        let handler = tokio::spawn(async move {
            tokio::time::sleep(field_kit::ms(50)).await;
            for_handler.complete("result", is_repaired).await;
        });
        stop.await;
        call.complete("cancelled", is_repaired).await;
        handler.await
    });
    sim.at_end(move || {
        let replies = for_check.replies.lock().unwrap();
        assert_eq!(replies.len(), 1, "one reply is due: {replies:?}");
    });
}
