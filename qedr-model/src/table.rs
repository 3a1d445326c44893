//! Numbered objects.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use crate::{ControlError, Resource};

struct Entry<T> {
    value: T,
    /// How many other objects depend on this one.
    users: u32,
}

/// The objects of one kind. Numbers stay small, and the one freed longest ago is reused first.
pub(crate) struct Table<T> {
    kind: Resource,
    entries: Vec<Option<Entry<T>>>,
    free: VecDeque<u32>,
}

impl<T> Table<T> {
    pub fn new(kind: Resource) -> Self {
        Self {
            kind,
            entries: Vec::new(),
            free: VecDeque::new(),
        }
    }

    /// The number that the next object will get.
    pub fn vacancy(&self) -> Result<u32, ControlError> {
        let id = self
            .free
            .front()
            .copied()
            .unwrap_or(self.entries.len() as u32);
        if id < self.kind.limit() {
            Ok(id)
        } else {
            Err(ControlError::Exhausted(self.kind))
        }
    }

    pub fn insert(&mut self, value: T) -> Result<u32, ControlError> {
        let id = self.vacancy()?;
        let entry = Some(Entry { value, users: 0 });
        match self.free.pop_front() {
            Some(_) => self.entries[id as usize] = entry,
            None => self.entries.push(entry),
        }
        Ok(id)
    }

    /// Takes out an object that nothing depends on.
    pub fn remove(&mut self, id: impl Into<u32>) -> Result<T, ControlError> {
        let id = id.into();
        self.find(id)?;
        let entry = self.entries[id as usize].take_if(|entry| entry.users == 0);
        let entry = entry.ok_or(ControlError::Busy(self.kind, id))?;
        self.free.push_back(id);
        Ok(entry.value)
    }

    pub fn get(&self, id: impl Into<u32>) -> Option<&T> {
        Some(&self.entries.get(id.into() as usize)?.as_ref()?.value)
    }

    pub fn get_mut(&mut self, id: impl Into<u32>) -> Option<&mut T> {
        Some(&mut self.entry(id.into())?.value)
    }

    /// Like `get`, with the error that a control command gives.
    pub fn find(&self, id: impl Into<u32>) -> Result<&T, ControlError> {
        let id = id.into();
        self.get(id).ok_or(ControlError::NotFound(self.kind, id))
    }

    pub fn find_mut(&mut self, id: impl Into<u32>) -> Result<&mut T, ControlError> {
        let (kind, id) = (self.kind, id.into());
        self.get_mut(id).ok_or(ControlError::NotFound(kind, id))
    }

    /// Counts one user more, or with -1 one fewer.
    pub fn add_users(&mut self, id: impl Into<u32>, change: i32) {
        if let Some(entry) = self.entry(id.into()) {
            entry.users = entry.users.saturating_add_signed(change);
        }
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries
            .iter_mut()
            .flatten()
            .map(|entry| &mut entry.value)
    }

    fn entry(&mut self, id: u32) -> Option<&mut Entry<T>> {
        self.entries.get_mut(id as usize)?.as_mut()
    }
}
