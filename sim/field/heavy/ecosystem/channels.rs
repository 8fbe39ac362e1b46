//! A consumer selects between a message and the stop, and then drains what is left.

use field_kit::{Fallible, caught, clean, lab};
use lastorders::{Kind, Promise, Sim};

#[test]
fn flume_in_a_select() {
    clean(lab().parallel(true), |sim: Sim| async move {
        let (sender, receiver) = flume::bounded::<Promise>(1);
        sim.server("consumer", |stop| async move {
            loop {
                tokio::select! {
                    Ok(job) = receiver.recv_async() => job.keep(),
                    () = stop.clone() => break,
                }
            }
            while let Ok(job) = receiver.recv_async().await {
                job.keep();
            }
        });
        for _ in 0..3 {
            sender.send_async(sim.promise("a sent job")).await?;
        }
        Fallible::Ok(())
    });
}

#[test]
fn kanal_in_a_select() {
    caught(
        lab(),
        &[(Kind::BrokenPromise, "a sent job")],
        |sim: Sim| async move {
            let (sender, receiver) = kanal::bounded_async::<Promise>(1);
            sim.server("consumer", |stop| async move {
                loop {
                    tokio::select! {
                        Ok(job) = receiver.recv() => job.keep(),
                        () = stop.clone() => break,
                    }
                }
                while let Ok(job) = receiver.recv().await {
                    job.keep();
                }
            });
            for _ in 0..3 {
                sender.send(sim.promise("a sent job")).await?;
            }
            Fallible::Ok(())
        },
    );
}
