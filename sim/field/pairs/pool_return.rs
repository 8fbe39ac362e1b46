//! bb8: `get` finds no idle connection under one lock, and joins the waiters under a second. A
//! connection that comes back in between lies idle while the waiter times out.

use std::convert::Infallible;

use field_kit::Fallible;
use lastorders::Sim;

struct Source;

#[async_trait::async_trait]
impl bb8::ManageConnection for Source {
    type Connection = ();
    type Error = Infallible;

    async fn connect(&self) -> Result<(), Infallible> {
        Ok(())
    }

    async fn is_valid(&self, _: &mut ()) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut ()) -> bool {
        false
    }
}

pub async fn scenario(sim: Sim) {
    sim.clone().server("app", |_| async move {
        // With no lifetimes there is no reaper task.
        let settings = bb8::Pool::builder()
            .max_size(1)
            .idle_timeout(None)
            .max_lifetime(None);
        let pool = settings.build(Source).await?;
        let held = pool.get_owned().await?;
        let holder = tokio::spawn(async move { drop(held) });
        let waiter = tokio::spawn(async move {
            let turn = sim.promise("the waiter gets the free place");
            if pool.get().await.is_ok() {
                turn.keep();
            }
        });
        tokio::try_join!(holder, waiter)?;
        Fallible::Ok(())
    });
}
