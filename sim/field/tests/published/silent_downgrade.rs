//! The `Auto` lifecycle takes 10 s of silence to mean that a server is old.

use field_kit::{Fallible, caught, clean, lab};
use lastorders::{Kind, Profile, Sim};
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt};
use rmcp::{ServerHandler, ServiceExt};

struct Modern;

impl ServerHandler for Modern {}

async fn scenario(sim: Sim) {
    let (near, far) = sim.pipe(4096);
    sim.client("modern server", async move {
        Modern.serve(near).await?.waiting().await?;
        Fallible::Ok(())
    });
    sim.must_reach("connected");
    sim.clone().client("client", async move {
        let auto = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: None,
        };
        let client = ().serve_with_lifecycle(far, auto).await?;
        sim.reached("connected");
        let version = &client.peer_info().ok_or("no peer")?.protocol_version;
        assert!(version.as_str() == "2026-07-28", "settled on {version}");
        Fallible::Ok(())
    });
}

#[test]
fn rmcp_3_16_0() {
    let lab = lab().profile(Profile::Ci);
    caught(lab, &[(Kind::Panic, "settled on 2025-11-25")], scenario);
}

#[test]
fn with_short_stalls() {
    clean(lab(), scenario);
}
