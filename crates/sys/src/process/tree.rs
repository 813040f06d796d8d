//! Which process is whose child, as `/proc` has it at one moment.

use std::{collections::HashMap, fs};

use rustix::process::Pid;

pub(super) struct Tree(HashMap<Pid, Vec<Pid>>);

impl Tree {
    pub(super) fn read() -> Self {
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let pid = entry.file_name().to_str().and_then(pid);
            if let Some((child, parent)) = pid.and_then(|pid| Some((pid, parent_of(pid)?))) {
                children.entry(parent).or_default().push(child);
            }
        }
        Self(children)
    }

    pub(super) fn children(&self, parent: Pid) -> impl Iterator<Item = Pid> {
        self.0.get(&parent).into_iter().flatten().copied()
    }

    /// Parents come before their children.
    pub(super) fn below(&self, ancestor: Pid) -> Vec<Pid> {
        let (mut found, mut next): (Vec<_>, _) = (self.children(ancestor).collect(), 0);
        while let Some(&parent) = found.get(next) {
            found.extend(self.children(parent));
            next += 1;
        }
        found
    }
}

fn pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}

fn parent_of(child: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{}/stat", child.as_raw_pid())).ok()?;
    // `PID (NAME) STATE PARENT …`, where the name may hold any byte.
    pid(String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?)
}
