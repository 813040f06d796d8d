//! A limit on memory: a control group for one process tree.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use troth_sys::process::Program;

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "troth-sandbox-";

pub struct MemoryLimit {
    group: PathBuf,
    pub bytes: u64,
}

impl MemoryLimit {
    pub fn new(bytes: u64) -> Result<Self, String> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let refusal = |cause: String| {
            format!(
                "its limit on `memory` cannot be enforced ({cause}); start Troth under `systemd-run --user --scope`, or take the key out"
            )
        };
        let (parent, is_unified) =
            parent().ok_or_else(|| refusal("there is no memory controller".to_owned()))?;
        sweep(&parent);
        let group = parent.join(format!(
            "{PREFIX}{}-{}",
            std::process::id(),
            MADE.fetch_add(1, Ordering::Relaxed)
        ));
        fs::create_dir(&group).map_err(crate::cannot("create", &group)).map_err(refusal)?;
        let limit = Self { group, bytes };
        let [(memory, most), (swap, most_swap)] = match is_unified {
            true => [("memory.max", bytes), ("memory.swap.max", 0)],
            false => [("memory.limit_in_bytes", bytes), ("memory.memsw.limit_in_bytes", bytes)],
        };
        let set = |name, bytes: u64| {
            let file = limit.group.join(name);
            fs::write(&file, bytes.to_string())
                .map_err(crate::cannot("write", &file))
                .map_err(refusal)
        };
        set(memory, most)?;
        if limit.group.join(swap).exists() {
            set(swap, most_swap)?;
        }
        Ok(limit)
    }

    /// The same program, which joins the group before it starts.
    pub fn around(&self, program: &Program) -> Program {
        let mut shell = Program::new("/bin/sh");
        program.inside(
            shell.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]).arg(&self.group),
        )
    }

    /// Whether the kernel has ended a process for it.
    pub fn was_passed(&self) -> bool {
        let files = ["memory.events", "memory.oom_control"]
            .map(|name| fs::read_to_string(self.group.join(name)));
        let mut lines = files.iter().flatten().flat_map(|text| text.lines());
        lines.any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
    }
}

impl Drop for MemoryLimit {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.group);
    }
}

/// In the unified hierarchy a group with processes has no limited children, so a new one goes beside Troth's own.
fn parent() -> Option<(PathBuf, bool)> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = |controller: &str| {
        let mut entries =
            groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
        let (_, path) = entries
            .find(|(controllers, _)| controllers.split(',').any(|each| each == controller))?;
        Some(Path::new(ROOT).join(controller).join(path))
    };
    let has_memory = |group: &&Path| {
        fs::read_to_string(group.join("cgroup.subtree_control"))
            .is_ok_and(|names| names.contains("memory"))
    };
    let unified = || Some((own("")?.ancestors().take(2).find(has_memory)?.to_owned(), true));
    own("memory").map(|group| (group, false)).or_else(unified)
}

/// Removes the empty groups of processes that were killed.
fn sweep(parent: &Path) {
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split('-').next());
        if owner.is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
            _ = fs::remove_dir(entry.path());
        }
    }
}
