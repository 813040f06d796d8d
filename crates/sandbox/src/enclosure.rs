//! One sandbox, from its walls going up to its work being taken over. It holds one process, and all that this starts.

use std::{
    env,
    ffi::OsString,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::fd::OwnedFd,
    path::{Component, Path, PathBuf},
    sync::Arc,
    thread,
};

use bytesize::ByteSize;
use troth_gate::effect::Warnings;
use troth_plan::{HostRule, Sandbox};
use troth_sys::{
    OnDrop, Stop, files,
    process::{Address, Preparation, Program, Starter, output_of},
};

use crate::{
    Bubblewrap, Judge, Objection, PrivateGit,
    builder::Builder,
    home, installed,
    memory::MemoryLimit,
    network::{Door, Network},
    placeholder::Placeholder,
    walls::{Access, Walls},
};

/// Without a capability, no lower port can be listened on.
const FIRST_FREE_PORT: u16 = 1024;

/// Where a run's things are.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub workdir: PathBuf,
    /// Troth's, around the working directory.
    pub worktree: Option<PathBuf>,
    pub project: PathBuf,
    /// Troth's state, which is hidden.
    pub state: PathBuf,
    /// `run.dir`
    pub files: PathBuf,
    /// For what sandboxes keep between the steps of the run.
    pub kept: PathBuf,
    /// What says how the project is run, such as its policy. One that is absent cannot be created.
    pub definition: Vec<PathBuf>,
}

/// What one program brings with it.
#[derive(Default)]
pub struct Needs {
    pub is_read_only: bool,
    pub programs: Vec<PathBuf>,
    pub scratch: Vec<PathBuf>,
    /// Each is writable, at its place inside.
    pub shared: Vec<(PathBuf, PathBuf)>,
    pub preparation: Preparation,
    /// Reached with no ruling.
    pub provider: Vec<HostRule>,
}

pub struct Enclosure {
    sandbox: Sandbox,
    provider: Vec<HostRule>,
    walls: Walls,
    home: PathBuf,
    workdir: PathBuf,
    workspace: PathBuf,
    /// The root folder, as it is seen inside.
    root: OwnedFd,
    doors: Vec<Door>,
    variables: Vec<(OsString, OsString)>,
    starter: Arc<Starter>,
    git: Option<PrivateGit>,
    memory: Option<MemoryLimit>,
    _placeholders: Vec<Placeholder>,
}

impl Enclosure {
    /// Also gives the listeners that `needs` asks for. An error is the cause, with its remedy.
    pub fn open(
        sandbox: &Sandbox,
        layout: &Layout,
        mut needs: Needs,
    ) -> Result<(Self, Vec<OwnedFd>), String> {
        let bubblewrap = Bubblewrap::find()?;
        let home = env::home_dir().filter(|home| home.is_absolute() && home.parent().is_some());
        let home =
            home.map_or_else(|| "/home/sandbox".into(), |home| home.canonicalize().unwrap_or(home));
        let git = layout.worktree.as_deref().map(|worktree| {
            PrivateGit::of(worktree)
                .ok_or_else(|| format!("`{}` is no longer a git worktree", worktree.display()))
        });
        let git = git.transpose()?;
        let mut builder = Builder {
            sandbox,
            layout,
            home: &home,
            walls: installed::system(),
            placeholders: Vec::new(),
        };
        builder.build(&mut needs, git.as_ref())?;
        let Builder { walls, placeholders, .. } = builder;

        let memory = sandbox.memory.map(MemoryLimit::new).transpose()?;
        let mut command = walls.command(&bubblewrap);
        command.arg(Starter::PROGRAM).occupying(layout.files.parent().unwrap_or(&layout.files));
        let command =
            memory.as_ref().map_or_else(|| command.clone(), |limit| limit.around(&command));

        let ports = loopback_ports(sandbox.network.iter().chain(&needs.provider));
        let own =
            ports.iter().map(|(address, _)| *address).chain([(Ipv4Addr::LOCALHOST, 0).into()]);
        // First, so that no port which is chosen freely takes a listed one.
        needs.preparation.listeners.splice(..0, own.map(Address::Tcp));
        let (starter, files) = Starter::open(&command, &needs.preparation)
            .map_err(|cause| bubblewrap.explain(&cause))?;
        let mut files = files.into_iter();
        let root = files.next().ok_or("its root folder did not come")?;
        let targets =
            ports.iter().map(|(address, host)| Some((host.clone(), address.port()))).chain([None]);
        let doors: Vec<_> = targets
            .zip(files.by_ref())
            .map(|(to, file)| Door { listener: TcpListener::from(file), to })
            .collect();

        let mut variables = home::variables(sandbox, &home);
        variables.extend(proxy_variables(&doors).ok_or("its proxy has no port")?);
        let enclosure = Self {
            sandbox: sandbox.clone(),
            provider: needs.provider,
            walls,
            home,
            workdir: layout.workdir.clone(),
            workspace: layout.worktree.as_ref().unwrap_or(&layout.workdir).clone(),
            root,
            doors,
            variables,
            starter: Arc::new(starter),
            git,
            memory,
            _placeholders: placeholders,
        };
        Ok((enclosure, files.collect()))
    }

    /// From now on the program starts inside, and inherits only the variables that the sandbox lets in.
    pub fn admit(&self, program: &mut Program) -> Result<(), String> {
        let named =
            Some(PathBuf::from(program.name())).filter(|name| name.components().count() > 1);
        for path in [program.folder()].into_iter().chain(named.as_deref()) {
            let path = self.resolve(program.folder(), path);
            self.objection(&path, false)
                .filter(|_| path.exists())
                .map_or(Ok(()), |hidden| Err(hidden.reason))?;
        }
        program.started_by(self.starter.clone(), &self.variables);
        Ok(())
    }

    /// Serves its network for as long as `work` takes. Should that fail, nothing gets out.
    pub fn serve_during<T>(&self, judge: Judge<'_>, work: impl FnOnce() -> T) -> T {
        let done = Stop::default();
        thread::scope(|scope| {
            scope.spawn(|| {
                Network::new(&self.sandbox.network, &self.provider, judge).serve(&self.doors, &done)
            });
            let _ending = OnDrop(|| done.request());
            work()
        })
    }

    /// Makes git inside and outside agree, and tells of work that is not on the run's branch.
    pub fn synchronise(&self, warnings: &Warnings) -> Result<(), String> {
        let told = self.git.iter().map(PrivateGit::synchronise).collect::<Result<Vec<_>, _>>()?;
        told.into_iter().flatten().for_each(|warning| warnings.add(warning));
        Ok(())
    }

    /// The limit, if a process was killed for passing it.
    pub fn passed_memory(&self) -> Option<String> {
        self.memory
            .as_ref()
            .filter(|limit| limit.was_passed())
            .map(|limit| ByteSize(limit.bytes).to_string())
    }

    /// Where a path leads for a process inside, after its links. What does not exist is taken as it is written.
    pub fn resolve(&self, cwd: &Path, path: &Path) -> PathBuf {
        const MOST_LINKS: usize = 40;
        let whole =
            path.strip_prefix("~").map_or_else(|_| cwd.join(path), |rest| self.home.join(rest));
        let parts =
            |path: &Path| Vec::from_iter(path.components().rev().map(|part| PathBuf::from(&part)));
        let (mut real, mut pending, mut links) = (PathBuf::new(), parts(&whole), 0);
        while let Some(part) = pending.pop() {
            match part.components().next() {
                Some(Component::ParentDir) => _ = real.pop(),
                Some(Component::CurDir) | None => {}
                Some(_) => real.push(part),
            }
            if let Some(target) = self
                .inside(&real)
                .read_link()
                .ok()
                .filter(|_| links < MOST_LINKS && real.parent().is_some())
            {
                real.pop();
                pending.extend(parts(&target));
                links += 1;
            }
        }
        real
    }

    /// A resolved path as a policy sees it: from the working directory, if it is in the workspace.
    pub fn relative(&self, path: &Path) -> PathBuf {
        let mut ways_up = self
            .workdir
            .ancestors()
            .take_while(|folder| folder.starts_with(&self.workspace))
            .enumerate();
        let from_here = |(count, folder)| {
            Some(PathBuf::from_iter(vec![".."; count]).join(path.strip_prefix(folder).ok()?))
        };
        ways_up
            .find_map(from_here)
            .map_or_else(|| path.to_owned(), |relative| relative.components().collect())
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Why the walls would stop this use of a resolved path.
    pub fn objection(&self, path: &Path, is_write: bool) -> Option<Objection> {
        let access = match self.walls.access(path) {
            // It would be taken for the host's file, which is not there.
            Access::Scratch if !self.inside(path).exists() && self.covers_host_s(path) => {
                Access::None
            }
            access => access,
        };
        let shown = path
            .strip_prefix(&self.home)
            .map_or_else(|_| path.to_owned(), |rest| Path::new("~").join(rest));
        let remedy = Some((if is_write { "write" } else { "read" }, shown.display().to_string()));
        let (what, remedy) = match access {
            Access::None => ("outside the sandbox", remedy.filter(|_| !path.starts_with("/proc"))),
            Access::Read if is_write && self.walls.is_protected(path) => ("protected", None),
            Access::Read if is_write => {
                ("read-only in the sandbox", remedy.filter(|_| !path.starts_with(&self.workspace)))
            }
            _ => return None,
        };
        Some(Objection { reason: format!("`{}` is {what}", shown.display()), remedy })
    }

    fn covers_host_s(&self, path: &Path) -> bool {
        let is_missed = |folder: &Path| {
            folder.exists() && (folder == self.home || !self.inside(folder).exists())
        };
        path.exists()
            || path.parent().is_some_and(|folder| {
                is_missed(folder)
                    || (folder != Path::new("/tmp") && self.workdir.starts_with(folder))
            })
    }

    fn inside(&self, path: &Path) -> PathBuf {
        files::path_of(&self.root).join(path.strip_prefix("/").unwrap_or(path))
    }
}

/// Runs `true` in a sandbox, on a folder of its own.
pub fn try_out(memory: Option<u64>) -> Result<(), String> {
    let folder =
        tempfile::tempdir().map_err(|cause| format!("cannot make a temporary folder: {cause}"))?;
    let [workdir, files, kept, state] =
        ["work", "files", "kept", "state"].map(|name| folder.path().join(name));
    [&workdir, &files]
        .into_iter()
        .try_for_each(|path| std::fs::create_dir(path).map_err(crate::cannot("create", path)))?;
    let layout =
        Layout { project: workdir.clone(), workdir, files, kept, state, ..Layout::default() };
    let sandbox = Sandbox { name: Sandbox::WORKSPACE.to_owned(), memory, ..Sandbox::default() };
    let ((enclosure, _), mut program) =
        (Enclosure::open(&sandbox, &layout, Needs::default())?, Program::new("true"));
    enclosure.admit(program.current_dir(&layout.workdir))?;
    enclosure.serve_during(&|_| Err(String::new()), || output_of(&program)).map(drop)
}

/// Where to listen inside, and for which host. `localhost` is a name like any other, and is told so when it is tried.
fn loopback_ports<'r>(rules: impl Iterator<Item = &'r HostRule>) -> Vec<(SocketAddr, String)> {
    let port_of = |rule: &HostRule| {
        let ip =
            rule.address().or((rule.host == "localhost").then_some(Ipv4Addr::LOCALHOST.into()))?;
        let port = rule.port.filter(|port| ip.is_loopback() && *port >= FIRST_FREE_PORT)?;
        Some((SocketAddr::new(ip, port), rule.host.clone()))
    };
    let mut ports: Vec<_> = rules.filter_map(port_of).collect();
    ports.sort();
    ports.dedup_by_key(|(address, _)| *address);
    ports
}

/// The proxy's door is the last.
fn proxy_variables(doors: &[Door]) -> Option<Vec<(OsString, OsString)>> {
    let proxy = format!("http://{}", doors.last()?.listener.local_addr().ok()?);
    let settings =
        [("http_proxy", &*proxy), ("https_proxy", &proxy), ("no_proxy", "localhost,127.0.0.1,::1")];
    let in_both_cases = |(name, value): (&str, &str)| {
        [(name.into(), value.into()), (name.to_uppercase().into(), value.into())]
    };
    Some(settings.into_iter().flat_map(in_both_cases).collect())
}
