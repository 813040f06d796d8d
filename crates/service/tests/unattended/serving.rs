//! A service that works until it is dropped.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
};

use troth_engine::lists::RunFilter;
use troth_runtime::slots::Capacity;
use troth_service::Service;

use crate::support::*;

pub(crate) struct Serving {
    pub service: Arc<Service>,
    pub warnings: Arc<Warnings>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.service.engine.runtime.interrupt.request();
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking(), "the service panicked");
    }
}

pub(crate) fn serve(project: &Project) -> Serving {
    serve_with(project, Capacity::default())
}

pub(crate) fn serve_with(project: &Project, capacity: Capacity) -> Serving {
    // Without a project file, steps would work in this process's folder.
    project.read("troth.yaml").is_empty().then(|| project.write("troth.yaml", "{}"));
    let (mut engine, warnings) = (project.engine(), Arc::new(Warnings::default()));
    engine.runtime.capacity = capacity;
    let service =
        Service::new(engine, std::slice::from_ref(&project.root), warnings.clone()).unwrap();
    Serving {
        service: service.clone(),
        warnings,
        thread: Some(thread::spawn(move || service.run())),
    }
}

/// Oldest first.
pub(crate) fn runs(project: &Project, status: Status) -> Vec<Value> {
    project.runs(RunFilter { status: Some(status), ..RunFilter::default() })
}
