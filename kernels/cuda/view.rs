//! Borrowed arrays on a device.

use std::fmt;
use std::marker::PhantomData;

use super::buffer::Buffer;
use super::device::Device;
use super::stream::Stream;
use crate::dtype::get_element_layout;
use crate::tensor::strided::{Address, Strided};
use crate::tensor::view::impl_view_methods;
use crate::{DType, DataType, Dyn, Element, Error, Result};

/// An array in device memory, as launches take it.
pub(crate) type RawDeviceView = Strided<u64>;

impl Address for u64 {
    fn add_bytes(self, byte_count: usize) -> Self {
        self.wrapping_add(byte_count as u64)
    }
}

/// The memory that a view refers to.
#[derive(Clone)]
pub(super) struct Memory<'a> {
    pub device: Device,
    /// `None` for external memory, whose owner synchronizes the streams.
    pub buffer: Option<&'a Buffer>,
}

impl fmt::Display for Memory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.device.fmt(f)
    }
}

/// An immutable view of a device array.
#[derive(Clone)]
pub struct View<'a, T> {
    pub(crate) raw: RawDeviceView,
    dtype: DType,
    memory: Memory<'a>,
    borrow: PhantomData<&'a [T]>,
}

/// A mutable view of a device array. Its elements do not overlap.
pub struct ViewMut<'a, T> {
    pub(crate) raw: RawDeviceView,
    dtype: DType,
    memory: Memory<'a>,
    borrow: PhantomData<&'a mut [T]>,
}

/// A call passes each argument to `read` or `write` before it enqueues work on it. Both reject a
/// view on another device, and make this stream wait for conflicting accesses on other streams.
impl Stream {
    pub(crate) fn read<'v, T>(
        &self,
        argument: &'static str,
        view: &'v View<'_, T>,
    ) -> Result<&'v RawDeviceView> {
        self.device().check_same_device(argument, &view.memory.device)?;
        view.memory.buffer.map(|buffer| buffer.get_device_address(self)).transpose()?;
        Ok(&view.raw)
    }

    pub(crate) fn write<'v, T>(
        &self,
        argument: &'static str,
        view: &'v ViewMut<'_, T>,
    ) -> Result<&'v RawDeviceView> {
        self.device().check_same_device(argument, &view.memory.device)?;
        view.memory.buffer.map(|buffer| buffer.acquire_for_write(self)).transpose()?;
        Ok(&view.raw)
    }
}

fn view_external_memory(
    dtype: DType,
    address: u64,
    shape: &[usize],
    strides: &[isize],
) -> Result<RawDeviceView> {
    let element_size = get_element_layout(dtype)?.size();
    let raw = Strided::with_strides(address, element_size, shape, strides)?;
    if raw.len() > 0 && (address == 0 || !address.is_multiple_of(element_size as u64)) {
        let expected = format!("a nonzero multiple of {element_size}");
        return Err(Error::invalid("address", expected, format!("{address:#x}")));
    }
    Ok(raw)
}

macro_rules! impl_device_views {
    ($($view:ident($($mutable:tt)?) $check_layout:expr;)*) => {$(
        impl_view_methods!($view($($mutable)?) memory);

        impl<'a, T: DataType> $view<'a, T> {
            /// `raw` must refer to elements of `dtype` in `memory`, which `T` must allow, that are
            /// valid for this kind of borrow.
            pub(super) fn from_raw(raw: RawDeviceView, dtype: DType, memory: Memory<'a>) -> Self {
                Self { raw, dtype, memory, borrow: PhantomData }
            }

            /// The device that holds the elements.
            pub fn device(&self) -> &Device {
                &self.memory.device
            }
        }

        impl<T: Element> $view<'_, T> {
            /// Views external device memory at `address`. `strides` are in elements.
            ///
            /// # Safety
            /// Every element must be a valid `T` on `device`. Each call that is given the view must
            /// have shared (`View`) or exclusive (`ViewMut`) access to it, in stream order.
            pub unsafe fn from_address(device: &Device, address: u64, shape: &[usize], strides: &[isize]) -> Result<Self> {
                // SAFETY: the caller guarantees valid elements of `T`, and the access to them.
                unsafe { $view::from_raw_parts(device, T::DTYPE, address, shape, strides) }?.downcast()
            }
        }

        impl $view<'_, Dyn> {
            /// As [`from_address`](Self::from_address), for elements of `dtype`.
            ///
            /// # Safety
            /// As for `from_address`, with elements of `dtype`.
            pub unsafe fn from_raw_parts(device: &Device, dtype: DType, address: u64, shape: &[usize], strides: &[isize]) -> Result<Self> {
                let raw = $check_layout(view_external_memory(dtype, address, shape, strides)?)?;
                Ok(Self::from_raw(raw, dtype, Memory { device: device.clone(), buffer: None }))
            }
        }
    )*};
}

impl_device_views! {
    View() Ok::<_, Error>;
    ViewMut(mut) Strided::check_no_overlap;
}
