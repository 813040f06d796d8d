//! The virtual machine's image: the distribution's kernel, and an initramfs built around BusyBox.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use troth_plan::digest::{sha256, sha256_of};

/// In the order that they load. One that is built into the kernel has no file.
const MODULES: [&str; 15] = [
    "drivers/virtio/virtio_ring",
    "drivers/virtio/virtio",
    "drivers/virtio/virtio_pci_modern_dev",
    "drivers/virtio/virtio_pci_legacy_dev",
    "drivers/virtio/virtio_pci",
    "drivers/firmware/qemu_fw_cfg",
    "net/core/failover",
    "drivers/net/net_failover",
    "lib/dim/dimlib",
    "drivers/net/virtio_net",
    "net/9p/9pnet",
    "net/9p/9pnet_virtio",
    "fs/netfs/netfs",
    "fs/fscache/fscache",
    "fs/9p/9p",
];

pub struct Image {
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
    pub digest: troth_plan::Digest,
}

impl Image {
    /// Builds it in `folder`, from the packages that are installed or unpacked under `root`.
    pub fn build(root: &Path, folder: &Path) -> Result<Self, String> {
        let lacks = |what: &str, package: &str| {
            format!(
                "there is no {what} under `{}`; install the package `{package}`, or name a folder where it is unpacked with `--from`",
                root.display()
            )
        };
        let find =
            |paths: &[String]| paths.iter().map(|path| root.join(path)).find(|path| path.is_file());
        let module = |version: &str, name: &str| {
            let paths = ["lib", "usr/lib"].into_iter().flat_map(|lib| {
                ["", ".xz"]
                    .map(|packed| format!("{lib}/modules/{version}/kernel/{name}.ko{packed}"))
            });
            find(&paths.collect::<Vec<_>>())
        };
        let names = root
            .join("boot")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        let versions = names
            .filter_map(|name| name.strip_prefix("vmlinuz-").map(str::to_owned))
            .filter(|version| module(version, "fs/9p/9p").is_some());
        let numbers = |version: &String| {
            version
                .split(|c: char| !c.is_ascii_digit())
                .filter_map(|part| part.parse().ok())
                .collect::<Vec<u32>>()
        };
        let version = versions
            .max_by_key(numbers)
            .ok_or_else(|| lacks("kernel with 9p", "linux-image-amd64"))?;
        let busybox = find(&["bin/busybox".into(), "usr/bin/busybox".into()])
            .ok_or_else(|| lacks("BusyBox", "busybox-static"))?;
        let build = || {
            let mut files = vec![
                ("init".to_owned(), include_bytes!("init.sh").to_vec()),
                ("busybox".to_owned(), fs::read(&busybox)?),
            ];
            for (order, path) in
                MODULES.iter().filter_map(|name| module(&version, name)).enumerate()
            {
                files.push((
                    format!(
                        "modules/{order:02}-{}",
                        path.file_name().unwrap_or_default().display()
                    ),
                    fs::read(&path)?,
                ));
            }
            fs::create_dir_all(folder)?;
            fs::write(
                folder.join("kernel"),
                fs::read(root.join(format!("boot/vmlinuz-{version}")))?,
            )?;
            fs::write(folder.join("initramfs"), archive(&files))?;
            let image = Self::measure(folder)?;
            fs::write(folder.join("digest"), image.digest.as_str()).map(|()| image)
        };
        build().map_err(|cause: io::Error| {
            format!("cannot build the image in `{}`: {cause}", folder.display())
        })
    }

    pub(super) fn open(folder: &Path) -> Result<Self, String> {
        match (Self::measure(folder), fs::read_to_string(folder.join("digest"))) {
            (Ok(image), Ok(recorded)) if image.digest.as_str() == recorded => Ok(image),
            (Ok(_), Ok(_)) => Err("the virtual machine's image has changed since it was built; run `troth lane image`".to_owned()),
            _ => Err("there is no image for the virtual machine; run `troth lane image`".to_owned()),
        }
    }

    fn measure(folder: &Path) -> io::Result<Self> {
        let (kernel, initramfs) = (folder.join("kernel"), folder.join("initramfs"));
        let digest = sha256(
            sha256_of(fs::File::open(&kernel)?)?.to_string()
                + &sha256_of(fs::File::open(&initramfs)?)?,
        );
        Ok(Self { kernel, initramfs, digest })
    }
}

/// A `newc` cpio archive with no times or owners in it, so that the same packages give the same digest.
fn archive(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let files = files.iter().map(|(name, content)| (name.as_str(), 0o100_755, content.as_slice()));
    let members = [("modules", 0o040_755, &[][..])].into_iter().chain(files).chain([(
        "TRAILER!!!",
        0,
        &[][..],
    )]);
    let mut archive = Vec::new();
    for (inode, (name, mode, content)) in members.enumerate() {
        let fields = [inode + 1, mode, 0, 0, 1, 0, content.len(), 0, 0, 0, 0, name.len() + 1, 0]
            .map(|field| format!("{field:08x}"));
        for part in [format!("070701{}{name}\0", fields.concat()).as_bytes(), content] {
            archive.extend_from_slice(part);
            archive.resize(archive.len().next_multiple_of(4), 0);
        }
    }
    archive
}
