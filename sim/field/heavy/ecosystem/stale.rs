//! A pool of mobc whose connections go stale at once, for the trial with the lab and without it.

pub struct Stale;

#[mobc::async_trait]
impl mobc::Manager for Stale {
    type Connection = ();
    type Error = ();

    async fn connect(&self) -> Result<(), ()> {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        Ok(())
    }

    async fn check(&self, _: ()) -> Result<(), ()> {
        Err(())
    }
}

pub fn pool() -> mobc::Pool<Stale> {
    let builder = mobc::Pool::builder().max_open(1);
    builder.get_timeout(None).build(Stale)
}
