//! The mock driver's streams, events and CUDA graphs, with the documented rules of stream capture.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ThreadId};
use std::time::Instant;

pub type Status<T = ()> = Result<T, u32>;

pub const INVALID_VALUE: u32 = 1;
const INVALID_HANDLE: u32 = 400;
const ILLEGAL_STATE: u32 = 401;
const CAPTURE_UNSUPPORTED: u32 = 900;
const CAPTURE_INVALIDATED: u32 = 901;
const CAPTURE_UNJOINED: u32 = 904;
const CAPTURE_ISOLATION: u32 = 905;
const CAPTURED_EVENT: u32 = 907;

const RELAXED_MODE: u32 = 2;

thread_local!(pub static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) });

type Node = Box<dyn Fn() -> Status + Send + Sync>;

/// Calls its destructor when the last graph that retains it is destroyed.
pub struct UserObject {
    pub value: usize,
    pub destroy: unsafe extern "C" fn(*mut c_void),
}

impl Drop for UserObject {
    fn drop(&mut self) {
        // SAFETY: `cuUserObjectCreate` was given this destructor for this value.
        unsafe { (self.destroy)(self.value as *mut c_void) }
    }
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    user_objects: Vec<UserObject>,
}

pub struct Capture {
    /// It is also the handle of the graph, until the capture ends.
    pub id: usize,
    pub is_invalidated: bool,
    /// The thread that began it, unless it is in the relaxed mode.
    strict_thread: Option<ThreadId>,
    /// The streams that joined it by waiting for one of its events.
    forks: Vec<usize>,
    graph: Graph,
}

pub struct Event {
    pub time: Instant,
    /// The id of the capture that last recorded it.
    capture: Option<usize>,
}

impl Default for Event {
    fn default() -> Self {
        Self { time: Instant::now(), capture: None }
    }
}

/// The state of the context.
pub struct Streams {
    last_handle: usize,
    live_streams: Vec<usize>,
    /// By the stream that began each.
    captures: BTreeMap<usize, Capture>,
}

pub fn lock_streams() -> MutexGuard<'static, Streams> {
    static STREAMS: Mutex<Streams> =
        Mutex::new(Streams { last_handle: 2, live_streams: Vec::new(), captures: BTreeMap::new() });
    STREAMS.lock().unwrap()
}

/// Runs `work` now, or adds it to the graph if `stream` is capturing.
pub fn enqueue(stream: usize, work: impl Fn() -> Status + Send + Sync + 'static) -> Status {
    if let Some(capture) = lock_streams().find_capture(stream)? {
        capture.graph.nodes.push(Box::new(work));
        return if capture.is_invalidated { Err(CAPTURE_INVALIDATED) } else { Ok(()) };
    }
    work()
}

impl Capture {
    fn invalidate(&mut self, status: u32) -> Status {
        self.is_invalidated = true;
        Err(status)
    }
}

impl Streams {
    pub fn create_stream(&mut self) -> usize {
        self.last_handle += 1;
        *self.live_streams.push_mut(self.last_handle)
    }

    pub fn destroy_stream(&mut self, stream: usize) -> Status {
        self.find_capture(stream)?;
        self.live_streams.retain(|&other| other != stream);
        Ok(())
    }

    /// Aborts if `stream` was destroyed. That is undefined behavior, and a `Drop` would hide an
    /// error.
    pub fn find_capture(&mut self, stream: usize) -> Status<Option<&mut Capture>> {
        if stream > self.last_handle {
            return Err(INVALID_HANDLE);
        }
        assert!(
            stream == 0 || self.live_streams.contains(&stream),
            "stream {stream} was destroyed"
        );
        let mut captures = self.captures.iter_mut();
        let found = captures
            .find(|(origin, capture)| **origin == stream || capture.forks.contains(&stream));
        Ok(found.map(|(_, capture)| capture))
    }

    /// For a potentially unsafe call, which a thread with a strict capture may make only in the
    /// relaxed mode.
    pub fn check_relaxed(&mut self) -> Status {
        let current_thread = Some(thread::current().id());
        let mut captures = self.captures.values_mut();
        match captures.find(|capture| capture.strict_thread == current_thread) {
            Some(capture) if CAPTURE_MODE.get() != RELAXED_MODE => {
                capture.invalidate(CAPTURE_UNSUPPORTED)
            }
            _ => Ok(()),
        }
    }

    /// For a potentially unsafe call on `stream` that cannot be captured. CUDA would capture a copy
    /// from host memory, an allocation or a free, but the library must not leave those to a replay.
    pub fn check_uncaptured(&mut self, stream: usize) -> Status {
        match self.find_capture(stream)? {
            Some(capture) => capture.invalidate(CAPTURE_UNSUPPORTED),
            None => self.check_relaxed(),
        }
    }

    /// For querying or synchronizing `event`.
    pub fn check_host_wait(&mut self, event: &Event) -> Status {
        if event.capture.is_some() { Err(CAPTURED_EVENT) } else { self.check_relaxed() }
    }

    pub fn record_event(&mut self, event: &mut Event, stream: usize) -> Status {
        let capture = self.find_capture(stream)?.map(|capture| capture.id);
        *event = Event { time: Instant::now(), capture };
        Ok(())
    }

    pub fn wait_for_event(&mut self, stream: usize, event: &Event) -> Status {
        match (self.find_capture(stream)?, event.capture) {
            (None, None) => Ok(()),
            (Some(capture), Some(id)) if capture.id == id => Ok(()),
            (Some(capture), _) => capture.invalidate(CAPTURE_ISOLATION),
            (None, Some(id)) => {
                let capture = self.captures.values_mut().find(|capture| capture.id == id);
                capture.ok_or(CAPTURED_EVENT)?.forks.push(stream);
                Ok(())
            }
        }
    }

    pub fn begin_capture(&mut self, stream: usize, mode: u32) -> Status {
        if stream == 0 || self.find_capture(stream)?.is_some() {
            return Err(ILLEGAL_STATE);
        }
        self.last_handle += 1;
        let strict_thread = (mode != RELAXED_MODE).then(|| thread::current().id());
        let (is_invalidated, forks, graph) = Default::default();
        let capture = Capture { id: self.last_handle, is_invalidated, strict_thread, forks, graph };
        self.captures.insert(stream, capture);
        Ok(())
    }

    /// No test forks a capture on purpose, so any fork counts as unjoined.
    pub fn end_capture(&mut self, stream: usize) -> Status<Arc<Graph>> {
        match self.captures.remove(&stream).ok_or(ILLEGAL_STATE)? {
            Capture { is_invalidated: true, .. } => Err(CAPTURE_INVALIDATED),
            Capture { forks, .. } if !forks.is_empty() => Err(CAPTURE_UNJOINED),
            Capture { graph, .. } => Ok(graph.into()),
        }
    }

    pub fn retain_user_object(&mut self, graph: usize, object: UserObject) -> Status {
        let capture = self.captures.values_mut().find(|capture| capture.id == graph);
        capture.ok_or(INVALID_VALUE)?.graph.user_objects.push(object);
        Ok(())
    }
}
