//! Pages with 100,000 stored runs, beside the same pages with 1,000.

use std::{
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use serde_json::Value;

use crate::{TROTH, compare, scratch, step, time};

pub(crate) struct Site {
    pub server: Child,
    url: String,
    token: String,
}

pub(crate) fn run() {
    let folders = [scratch(), scratch()];
    let [large, small] = [(&folders[0], 100_000), (&folders[1], 1000)]
        .map(|(folder, runs)| Site::with(folder.path(), 10, runs - 10));
    for path in ["/", "/runs", "/runs?status=waiting", "/api/v1/runs", "/api/v1/inbox"] {
        compare(
            201,
            (&format!("{path} with 100,000 runs"), || large.load(path)),
            ("with 1,000", || small.load(path)),
        );
    }
}

impl Site {
    /// The waiting runs are the oldest.
    fn with(folder: &Path, waiting: usize, completed: usize) -> Self {
        let (engine, asking) =
            step::prepare(folder, "      - { id: s, ask: Go?, options: [go] }\n");
        (0..waiting).for_each(|_| {
            _ = engine
                .runtime
                .drive(
                    engine.runtime.start(&asking, Default::default(), Default::default()).unwrap(),
                    &(),
                )
                .unwrap()
        });
        let (engine, workflow) = step::prepare(folder, "      - { id: s, call: core.echo }\n");
        (0..completed).for_each(|_| step::complete(&engine, &workflow, &()));
        let (token, _) = troth_engine::tokens::create_for_user(
            engine.ledger(),
            "bench",
            Duration::from_secs(3600),
            false,
        )
        .unwrap();

        let mut command = Command::new(TROTH);
        command
            .args(["serve", "--json", "--listen", "127.0.0.1:0", "--rate", "100000"])
            .arg(folder.join("echo.troth.yaml"));
        let mut server = command
            .env("TROTH_HOME", engine.ledger().home.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let said: Value = serde_json::Deserializer::from_reader(server.stdout.take().unwrap())
            .into_iter()
            .next()
            .unwrap()
            .unwrap();
        Self { server, url: said["url"].as_str().unwrap().to_owned(), token }
    }

    fn load(&self, path: &str) -> Duration {
        let request = ureq::get(format!("{}{path}", self.url))
            .header("authorization", format!("Bearer {}", self.token));
        time(|| request.call().unwrap().body_mut().read_to_string().unwrap())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        _ = self.server.kill();
        _ = self.server.wait();
    }
}
