//! The contents of files, in a Git object store that is kitty's own.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use git2::{ObjectType, Odb, OdbLookupFlags, Oid, Repository};

use crate::util;

pub struct Objects {
    /// Opened at first use, since most scans find nothing new.
    repository: std::cell::OnceCell<Repository>,
    pub folder: PathBuf,
}

impl Objects {
    pub fn at(folder: PathBuf) -> Self {
        Self { repository: Default::default(), folder }
    }

    pub fn exist(&self) -> bool {
        self.folder.join("objects/pack").exists()
    }

    pub fn create(&mut self) -> Result<()> {
        self.repository.take();
        util::fs::create_private_dir(&self.folder.join("refs"))
            .and_then(|()| fs::write(self.folder.join("HEAD"), "ref: refs/heads/none\n"))
            .and_then(|()| util::fs::create_private_dir(&self.folder.join("objects/pack")))
            .with_context(|| format!("cannot create {}", self.folder.display()))
    }

    fn database(&self) -> Result<Odb<'_>> {
        if let Some(repository) = self.repository.get() {
            return Ok(repository.odb()?);
        }
        let repository = Repository::open_bare(&self.folder)?;
        Ok(self.repository.get_or_init(|| repository).odb()?)
    }

    pub fn put(&self, contents: &[u8]) -> Result<Oid> {
        let (database, id) = (self.database()?, Oid::hash_object(ObjectType::Blob, contents)?);
        // Writing one that exists would touch the times of a file that the person's repository shares.
        if !database.exists_ext(id, OdbLookupFlags::NO_REFRESH) {
            database
                .write(ObjectType::Blob, contents)
                .with_context(|| format!("cannot write in {}", self.folder.display()))?;
        }
        Ok(id)
    }

    pub fn get(&self, id: Oid) -> Result<Vec<u8>> {
        Ok(self.database()?.read(id)?.data().to_vec())
    }

    pub fn has(&self, id: Oid) -> bool {
        self.database().is_ok_and(|database| database.exists(id))
    }

    /// Hard-links these objects from a repository's `objects` folder: each loose one, and every pack. Returns which
    /// of them are now here, and stay here whatever becomes of that repository.
    pub fn borrow(&self, source: &Path, ids: &[Oid]) -> Result<Vec<bool>> {
        let (database, ours) = (self.database()?, self.folder.join("objects"));
        let link = |name: &Path| match fs::hard_link(source.join(name), ours.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        };
        let packs = source
            .join("pack")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| Path::new("pack").join(entry.file_name()));
        for pack in packs.filter(|name| name.extension().is_some_and(|extension| extension == "pack")) {
            link(&pack).and_then(|()| link(&pack.with_extension("idx"))).ok();
        }
        (0..=u8::MAX).for_each(|first| _ = fs::create_dir(ours.join(format!("{first:02x}"))));
        let linked = util::in_parallel(ids, 512, |id| link(&loose_name(*id)).is_ok());
        database.refresh()?;
        Ok(ids
            .iter()
            .zip(linked)
            .map(|(id, linked)| linked || database.exists_ext(*id, OdbLookupFlags::NO_REFRESH))
            .collect())
    }

    /// Each loose object, and the disk space that removing it would free. One that is hard-linked frees none.
    pub fn loose(&self) -> Vec<(Oid, u64)> {
        let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
        let objects = entries(&self.folder.join("objects")).flat_map(|first| {
            entries(&first.path()).filter_map(move |rest| {
                let name = format!("{}{}", first.file_name().to_str()?, rest.file_name().to_str()?);
                let (id, file) = (Oid::from_str(&name).ok().filter(|_| name.len() == 40)?, rest.metadata().ok()?);
                Some((id, if file.nlink() > 1 { 0 } else { file.blocks() * 512 }))
            })
        });
        objects.collect()
    }

    /// Also removes what an interrupted write left. Returns the bytes freed and the bytes left.
    pub fn keep_only(&mut self, loose: &[(Oid, u64)], wanted: &HashSet<Oid>) -> (u64, u64) {
        // Its cache would go on answering for what is removed.
        self.repository.take();
        let entries = self.folder.join("objects").read_dir().into_iter().flatten().flatten();
        let drafts = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"tmp_"));
        drafts.for_each(|draft| _ = fs::remove_file(draft.path()));
        let is_removed = |id: &Oid| {
            !wanted.contains(id) && fs::remove_file(self.folder.join("objects").join(loose_name(*id))).is_ok()
        };
        loose.iter().fold(
            (0, 0),
            |(freed, left), (id, size)| if is_removed(id) { (freed + size, left) } else { (freed, left + size) },
        )
    }
}

fn loose_name(id: Oid) -> PathBuf {
    let hex = id.to_string();
    Path::new(&hex[..2]).join(&hex[2..])
}
