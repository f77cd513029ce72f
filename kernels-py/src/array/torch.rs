//! PyTorch tensors, through DLPack. PyTorch is looked up in `sys.modules`, never imported.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, with_exposed_provenance_mut};

use dlpark::ffi::{
    DLDevice, DLDeviceType, DLManagedTensor, DLPackDLTensorFromPyObjectNoSync, DLPackExchangeAPI,
    DLTensor,
};
use kernels::DType;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyTuple};

use super::dtypes::DTYPE_INFOS;
use super::types::{Array, AxisVec, FlatArray, HostOutput, Library, Origin};
use crate::error::{Error, Result};

const CAPSULE_NAME: &CStr = c"dltensor";

/// Up to this size, copying an output into a tensor of PyTorch's takes about as long as exporting it.
const MAX_COPIED_BYTES: usize = 4 << 10;

struct TorchApi {
    tensor: Py<PyAny>,
    strided: Py<PyAny>,
    /// Describes a tensor without an allocation. It is from DLPack's C API, which older versions lack.
    describe_tensor: DLPackDLTensorFromPyObjectNoSync,
    is_idle: Py<PyAny>,
    to_dlpack: Py<PyAny>,
    from_dlpack: Py<PyAny>,
    get_num_threads: Py<PyAny>,
    check_constant: Py<PyAny>,
    check_writable: Py<PyAny>,
    increment_version: Py<PyAny>,
    /// Allocates a CPU tensor without the dispatcher, which a mode could intercept. Not in 2.2.
    empty_strided_cpu: Option<Py<PyAny>>,
    /// Indexed like `DTYPE_INFOS`. An old PyTorch lacks some.
    dtypes: [Option<Py<PyAny>>; DTYPE_INFOS.len()],
}

static TORCH: PyOnceLock<TorchApi> = PyOnceLock::new();

/// Returns `None` until the program has imported `torch`.
fn find_torch(py: Python<'_>) -> PyResult<Option<&TorchApi>> {
    static MODULES: PyOnceLock<Py<pyo3::types::PyDict>> = PyOnceLock::new();
    if let Some(torch) = TORCH.get(py) {
        return Ok(Some(torch));
    }
    let torch = MODULES.import(py, "sys", "modules")?.get_item("torch")?;
    let Some(torch) = torch.filter(|torch| !torch.is_none()) else { return Ok(None) };
    let (core, tracking) = (torch.getattr("_C")?, py.import("kernels_rs._tracking")?);
    let api = TorchApi {
        tensor: torch.getattr("Tensor")?.unbind(),
        strided: torch.getattr("strided")?.unbind(),
        describe_tensor: find_describe_function(&torch.getattr("Tensor")?),
        is_idle: tracking.getattr("is_idle")?.unbind(),
        to_dlpack: core.getattr("_to_dlpack")?.unbind(),
        from_dlpack: core.getattr("_from_dlpack")?.unbind(),
        get_num_threads: torch.getattr("get_num_threads")?.unbind(),
        check_constant: tracking.getattr("check_constant")?.unbind(),
        check_writable: tracking.getattr("check_writable")?.unbind(),
        increment_version: tracking.getattr("increment_version")?.unbind(),
        empty_strided_cpu: ["_dynamo", "guards", "_empty_strided_cpu"]
            .into_iter()
            .try_fold(core, |object, name| object.getattr(name).ok())
            .map(Bound::unbind),
        dtypes: DTYPE_INFOS.each_ref().map(|info| torch.getattr(info.name).ok().map(Bound::unbind)),
    };
    Ok(Some(TORCH.get_or_init(py, || api)))
}

fn find_describe_function(tensor_class: &Bound<'_, PyAny>) -> DLPackDLTensorFromPyObjectNoSync {
    let capsule =
        tensor_class.getattr("__dlpack_c_exchange_api__").ok()?.cast_into::<PyCapsule>().ok()?;
    let api = capsule
        .pointer_checked(Some(c"dlpack_exchange_api"))
        .ok()?
        .cast::<DLPackExchangeAPI>()
        .as_ptr();
    // SAFETY: a capsule of this name holds a static table, whose header gives the version of its layout.
    unsafe { ((*api).header.version.major == 1).then(|| (*api).dltensor_from_py_object_no_sync)? }
}

fn get_torch(py: Python<'_>) -> &TorchApi {
    TORCH.get(py).expect("a tensor has been borrowed")
}

/// Returns PyTorch's intra-op thread count.
pub fn get_thread_count(py: Python<'_>) -> PyResult<usize> {
    get_torch(py).get_num_threads.bind(py).call0()?.extract()
}

/// Raises an error if autograd or a tracer is tracking `tensor`.
pub fn check_constant(argument: &str, tensor: &Bound<'_, PyAny>) -> PyResult<()> {
    get_torch(tensor.py()).check_constant.bind(tensor.py()).call1((argument, tensor)).map(drop)
}

/// Whether [`check_constant`] passes for every tensor that requires no gradient.
pub fn is_idle(py: Python<'_>) -> bool {
    get_torch(py).is_idle.bind(py).call0().and_then(|is_idle| is_idle.is_truthy()).unwrap_or(false)
}

/// Tells autograd that `tensor` was modified in place.
pub fn increment_version(tensor: &Bound<'_, PyAny>) -> PyResult<()> {
    get_torch(tensor.py()).increment_version.bind(tensor.py()).call1((tensor,)).map(drop)
}

/// Returns `None` if `object` is not a tensor.
#[inline]
fn find_torch_for<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<&'py TorchApi>> {
    let Some(torch) = find_torch(object.py())? else { return Ok(None) };
    Ok(object.is_instance(torch.tensor.bind(object.py()))?.then_some(torch))
}

/// Borrows the `out` argument. Returns `None` if `object` is not a tensor.
pub fn borrow_writable(object: &Bound<'_, PyAny>) -> Result<Option<Array>> {
    let Some(torch) = find_torch_for(object)? else { return Ok(None) };
    torch.check_writable.bind(object.py()).call1((object,))?;
    import_dlpack(torch, "out", object).map(Some)
}

/// Returns `None` if `object` is not a tensor.
pub fn borrow(argument: &str, object: &Bound<'_, PyAny>) -> Result<Option<Array>> {
    let py = object.py();
    let Some(torch) = find_torch_for(object)? else { return Ok(None) };
    // DLPack cannot represent PyTorch's lazy negation and conjugation bits.
    let mut tensor = object.clone();
    if tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
        tensor = tensor.call_method0("resolve_neg")?;
    }
    let array = match import_dlpack(torch, argument, &tensor) {
        // PyG's `Index` and `EdgeIndex` only wrap a tensor, as do the lazy tensors of `patch_pyg`.
        Err(_) if tensor.hasattr("as_tensor")? => {
            import_dlpack(torch, argument, &tensor.call_method0("as_tensor")?)?
        }
        result => result?,
    };
    match array.dtype {
        DType::C64 | DType::C128 => {
            import_dlpack(torch, argument, &tensor.call_method0("resolve_conj")?)
        }
        _ => Ok(array),
    }
    .map(Some)
}

/// Returns `None` unless `object` is a contiguous CPU tensor of integers or floats that requires no gradient.
pub fn borrow_flat<'a>(object: Borrowed<'a, '_, PyAny>) -> Option<FlatArray<'a>> {
    // The general path looks PyTorch up.
    let (py, torch) = (object.py(), TORCH.get(object.py())?);
    let describe_tensor = torch.describe_tensor?;
    if object.get_type_ptr() != torch.tensor.as_ptr().cast()
        || !object.getattr(intern!(py, "layout")).ok()?.is(&torch.strided)
        || object.getattr(intern!(py, "requires_grad")).ok()?.is_truthy().ok()?
    {
        return None;
    }
    let mut description = MaybeUninit::uninit();
    // SAFETY: `object` is a tensor. The function fills `description`, or else sets an exception.
    let description: DLTensor = unsafe {
        if describe_tensor(object.as_ptr().cast(), description.as_mut_ptr()) != 0 {
            PyErr::take(py);
            return None;
        }
        description.assume_init()
    };
    let DLTensor { data, device, ndim, shape, strides, byte_offset, .. } = description;
    let dtype = DTYPE_INFOS.iter().find(|info| info.dlpack == description.dtype)?.dtype;
    let is_real = dtype != DType::Bool && !dtype.is_complex();
    if !is_real
        || device.device_type != DLDeviceType::CPU
        || ndim == 0
        || size_of::<usize>() != size_of::<i64>()
    {
        return None;
    }
    // SAFETY: both are the tensor's own `ndim` values of 64 bits, which live as long as its elements.
    let [shape, strides] = [shape, strides]
        .map(|values| unsafe { std::slice::from_raw_parts(values.cast::<usize>(), ndim as usize) });
    let len = shape.iter().zip(strides).try_rfold(1usize, |count, (&len, &stride)| {
        count.checked_mul(len).filter(|_| len == 1 || stride == count)
    })?;
    let data = data.cast::<u8>().wrapping_add(byte_offset as usize);
    let is_readable = data.addr().is_multiple_of(dtype.size())
        && is_in_storage(data.addr() as u64, len.checked_sub(1)?, dtype.size(), &object).ok()?
        && !object.call_method0(intern!(py, "is_neg")).ok()?.is_truthy().ok()?;
    is_readable.then(|| FlatArray::new(Library::Torch, dtype, shape, data))
}

fn import_dlpack(torch: &TorchApi, argument: &str, tensor: &Bound<'_, PyAny>) -> Result<Array> {
    let make_error =
        |found: String| Error::type_error(argument, "a dense CPU or CUDA tensor of numbers", found);
    let capsule = (torch.to_dlpack.bind(tensor.py()).call1((tensor,)))
        .map_err(|error| make_error(format!("a tensor that DLPack cannot export ({error})")))?;
    let managed =
        capsule.cast::<PyCapsule>().map_err(PyErr::from)?.pointer_checked(Some(CAPSULE_NAME))?;
    // SAFETY: a capsule named `dltensor` holds a `DLManagedTensor`, valid until it is dropped.
    let exported = unsafe { managed.cast::<DLManagedTensor>().as_ref() }.dl_tensor;
    let info = DTYPE_INFOS.iter().find(|info| info.dlpack == exported.dtype);
    let DLDevice { device_type, device_id } = exported.device;
    let is_cuda = device_type == DLDeviceType::CUDA;
    // `is_cpu` covers pinned memory, which DLPack reports as a separate device type.
    let is_supported_device =
        is_cuda || device_type == DLDeviceType::CPU || tensor.getattr("is_cpu")?.is_truthy()?;
    let Some(info) = info.filter(|_| is_supported_device) else {
        return Err(make_error(format!(
            "{} on {}",
            tensor.getattr("dtype")?,
            tensor.getattr("device")?
        )));
    };
    let axes = 0..exported.ndim as usize;
    // SAFETY: DLPack's `shape` has `ndim` entries, and `axis < ndim`.
    let shape: AxisVec<_> =
        axes.clone().map(|axis| unsafe { *exported.shape.add(axis) } as usize).collect();
    let stride = |axis: usize| match exported.strides.is_null() {
        true => shape[axis + 1..].iter().product::<usize>() as isize,
        // SAFETY: DLPack's non-null `strides` has `ndim` entries, and `axis < ndim`.
        false => unsafe { *exported.strides.add(axis) as isize },
    };
    let origin = if is_cuda {
        let address = (exported.data.addr() as u64).wrapping_add(exported.byte_offset);
        Origin::Cuda { ordinal: device_id as u16, address }
    } else {
        Origin::Host(exported.data.cast::<u8>().wrapping_add(exported.byte_offset as usize))
    };
    let array = Array {
        library: Library::Torch,
        dtype: info.dtype,
        strides: axes.map(stride).collect(),
        shape,
        origin,
        _owner: capsule.unbind(),
    };
    let is_stored = |[_, last_offset]: [usize; 2]| {
        is_in_storage(origin.address(), last_offset, info.dtype.size(), tensor).unwrap_or(false)
    };
    if array.extent().is_none_or(is_stored) {
        Ok(array)
    } else if tensor.call_method0("_is_zerotensor")?.is_truthy()? {
        // Autograd can produce a `ZeroTensor`, which has no storage. `clone` materializes it.
        import_dlpack(torch, argument, &tensor.call_method0("clone")?)
    } else {
        Err(make_error("a tensor whose elements are not in its storage".into()))
    }
}

/// Checks that the elements from `address` to `last_offset` past it lie within the tensor's storage. DLPack
/// also reports an address for fake and wrapper tensors, and for those whose storage was shrunk.
fn is_in_storage(
    address: u64,
    last_offset: usize,
    element_size: usize,
    tensor: &Bound<'_, PyAny>,
) -> PyResult<bool> {
    let py = tensor.py();
    let offset: usize = tensor.call_method0(intern!(py, "storage_offset"))?.extract()?;
    let storage = tensor.call_method0(intern!(py, "untyped_storage"))?;
    let storage_bytes: usize = storage.call_method0(intern!(py, "nbytes"))?.extract()?;
    let has_storage_address = address > (offset * element_size) as u64;
    Ok(has_storage_address && offset + last_offset < storage_bytes / element_size)
}

/// An output and its DLPack metadata, freed together by whichever thread drops the tensor.
#[repr(C)]
struct ExportedTensor {
    managed: DLManagedTensor,
    shape: Vec<i64>,
    strides: Vec<i64>,
    output: HostOutput,
}

unsafe extern "C" fn delete_tensor(managed: *mut DLManagedTensor) {
    // SAFETY: `managed` is the first field of a boxed `ExportedTensor`, and DLPack calls the
    // deleter once.
    drop(unsafe { Box::from_raw(managed.cast::<ExportedTensor>()) });
}

/// The capsule's destructor. PyTorch renames a capsule when it takes ownership of the tensor.
unsafe extern "C" fn delete_unconsumed_capsule(capsule: *mut pyo3::ffi::PyObject) {
    // SAFETY: while named `dltensor`, the capsule owns the `ExportedTensor` from `export_dlpack`.
    unsafe {
        if pyo3::ffi::PyCapsule_IsValid(capsule, CAPSULE_NAME.as_ptr()) == 1 {
            delete_tensor(pyo3::ffi::PyCapsule_GetPointer(capsule, CAPSULE_NAME.as_ptr()).cast());
        }
    }
}

fn list_row_major_strides(shape: &[usize]) -> impl ExactSizeIterator<Item = i64> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().map(|&len| len.max(1) as i64).product())
}

/// Returns an uninitialized row-major CPU tensor and the address of its elements, or `None` if this version
/// of PyTorch cannot allocate it.
pub fn allocate<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
) -> Option<PyResult<(Bound<'py, PyAny>, *mut u8)>> {
    let torch = get_torch(py);
    let (empty_strided_cpu, dtype) =
        (torch.empty_strided_cpu.as_ref()?, torch.dtypes[dtype as usize].as_ref()?);
    let create_tensor = || {
        let arguments =
            (PyTuple::new(py, shape)?, PyTuple::new(py, list_row_major_strides(shape))?, dtype);
        let tensor = empty_strided_cpu.bind(py).call1(arguments)?;
        let address: usize = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
        Ok((tensor, with_exposed_provenance_mut(address)))
    };
    Some(create_tensor())
}

/// A small output is copied. PyTorch can grow only a storage that it allocated, but a large one of
/// those would be neither cached nor on huge pages.
pub fn into_python(py: Python<'_>, output: HostOutput) -> PyResult<Bound<'_, PyAny>> {
    let shape: AxisVec<_> = output.shape.iter().map(|&len| len as usize).collect();
    let byte_count = shape.iter().fold(output.dtype.size(), |size, &len| size.saturating_mul(len));
    if byte_count <= MAX_COPIED_BYTES
        && let Some(allocated) = allocate(py, output.dtype, &shape)
    {
        let (tensor, data) = allocated?;
        // SAFETY: the new tensor and `output` are distinct contiguous arrays of `byte_count` bytes.
        unsafe { output.data.copy_to_nonoverlapping(data, byte_count) };
        return Ok(tensor);
    }
    export_dlpack(py, output, list_row_major_strides(&shape).collect())
}

fn export_dlpack(
    py: Python<'_>,
    output: HostOutput,
    mut strides: Vec<i64>,
) -> PyResult<Bound<'_, PyAny>> {
    let mut shape: Vec<i64> = output.shape.iter().map(|&len| len as i64).collect();
    let dl_tensor = DLTensor {
        data: output.data.cast(),
        device: DLDevice::CPU,
        ndim: shape.len() as i32,
        dtype: DTYPE_INFOS[output.dtype as usize].dlpack,
        shape: shape.as_mut_ptr(),
        strides: strides.as_mut_ptr(),
        byte_offset: 0,
    };
    let managed = DLManagedTensor {
        dl_tensor,
        manager_ctx: std::ptr::null_mut(),
        deleter: Some(delete_tensor),
    };
    let exported =
        NonNull::from(Box::leak(Box::new(ExportedTensor { managed, shape, strides, output })));
    // SAFETY: `exported` is a leaked box, valid until the capsule or the tensor frees it.
    let capsule = unsafe {
        PyCapsule::new_with_pointer_and_destructor(
            py,
            exported.cast(),
            CAPSULE_NAME,
            Some(delete_unconsumed_capsule),
        )
    }?;
    get_torch(py).from_dlpack.bind(py).call1((capsule,))
}
