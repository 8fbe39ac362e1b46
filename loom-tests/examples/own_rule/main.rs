//! The production side of the example in docs/model-checking.md.

mod outbox;
mod sync {
    pub(crate) use std::sync::Mutex;
}

fn main() {
    let outbox = outbox::Outbox::default();
    println!("accepted: {}", outbox.send("goodbye"));
    println!("flushed: {:?}", outbox.close());
}
