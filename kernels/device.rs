//! The device abstraction that all families share, and arrays on any device.

use std::fmt::{self, Debug};
use std::marker::PhantomData;

#[cfg(feature = "cuda")]
use crate::Error;
#[cfg(feature = "cuda")]
use crate::cuda::{self, RawDeviceView, Stream};
use crate::tensor::owned::UninitTensor;
use crate::tensor::strided::RawView;
use crate::{DType, DataType, Dyn, Result, Tensor, View, ViewMut};

/// The CPU's threads and memory, where a call runs unless it is made `on` a CUDA stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host;

/// The [`Host`], or a CUDA stream. It determines the array types of a call, so that devices cannot
/// mix. Each family has an `on` that takes one.
#[expect(private_interfaces, reason = "the hidden methods also seal the trait")]
pub trait Processor: Clone + Debug + Send + Sync + 'static {
    /// An array to read.
    type View<'a, T: DataType>: Clone + Debug + Send + Sync;
    /// An array to write.
    type ViewMut<'a, T: DataType>: Debug + Send + Sync;
    /// An owned array.
    type Tensor<T: DataType>: Debug + Send + Sync;

    /// Moves a host tensor to this processor's device.
    fn upload<T: DataType>(&self, tensor: Tensor<T>) -> Result<Self::Tensor<T>>;
    /// Moves an array to the host, once it is written.
    fn download<T: DataType>(tensor: Self::Tensor<T>) -> Result<Tensor<T>>;
    /// The length of each axis of an array.
    fn shape<T: DataType>(tensor: &Self::Tensor<T>) -> &[usize];
    /// The dtype of an array.
    fn dtype<T: DataType>(tensor: &Self::Tensor<T>) -> DType;
    /// Borrows an array to read.
    fn view<T: DataType>(tensor: &Self::Tensor<T>) -> Self::View<'_, T>;
    /// Borrows an array to write.
    fn view_mut<T: DataType>(tensor: &mut Self::Tensor<T>) -> Self::ViewMut<'_, T>;
    /// Changes the type parameter of an array: to [`Dyn`], or to the element type of its dtype.
    fn downcast<T: DataType, U: DataType>(tensor: Self::Tensor<T>) -> Result<Self::Tensor<U>>;

    #[doc(hidden)]
    fn to_device_ref(&self) -> DeviceRef<'_>;
    #[doc(hidden)]
    fn erase_view<T: DataType>(view: Self::View<'_, T>) -> AnyView<'_>;
    #[doc(hidden)]
    fn erase_view_mut<T: DataType>(view: Self::ViewMut<'_, T>) -> AnyViewMut<'_>;
    #[doc(hidden)]
    fn erase_tensor_ref(tensor: &Self::Tensor<Dyn>) -> AnyTensorRef<'_>;
    #[doc(hidden)]
    fn restore_tensor<T: DataType>(tensor: AnyTensor) -> Result<Self::Tensor<T>>;
}

/// Implements the methods of [`Processor`] that only forward to its array types. `$variant` is
/// its variant in the enums below.
macro_rules! forward_to_arrays {
    ($variant:ident) => {
        fn shape<T: DataType>(tensor: &Self::Tensor<T>) -> &[usize] {
            tensor.shape()
        }

        fn dtype<T: DataType>(tensor: &Self::Tensor<T>) -> DType {
            tensor.dtype()
        }

        fn view<T: DataType>(tensor: &Self::Tensor<T>) -> Self::View<'_, T> {
            tensor.view()
        }

        fn view_mut<T: DataType>(tensor: &mut Self::Tensor<T>) -> Self::ViewMut<'_, T> {
            tensor.view_mut()
        }

        fn downcast<T: DataType, U: DataType>(tensor: Self::Tensor<T>) -> Result<Self::Tensor<U>> {
            tensor.downcast()
        }

        #[inline]
        fn to_device_ref(&self) -> DeviceRef<'_> {
            DeviceRef::$variant(self)
        }

        #[inline]
        fn erase_view<T: DataType>(view: Self::View<'_, T>) -> AnyView<'_> {
            AnyView::$variant(view.into_dyn())
        }

        #[inline]
        fn erase_view_mut<T: DataType>(view: Self::ViewMut<'_, T>) -> AnyViewMut<'_> {
            AnyViewMut::$variant(view.into_dyn())
        }

        fn erase_tensor_ref(tensor: &Self::Tensor<Dyn>) -> AnyTensorRef<'_> {
            AnyTensorRef::$variant(tensor)
        }

        #[inline]
        fn restore_tensor<T: DataType>(tensor: AnyTensor) -> Result<Self::Tensor<T>> {
            match tensor {
                AnyTensor::$variant(tensor) => tensor.downcast(),
                #[cfg(feature = "cuda")]
                _ => unreachable!("a call allocates on its own processor"),
            }
        }
    };
}

#[expect(private_interfaces, reason = "as for the trait")]
impl Processor for Host {
    type View<'a, T: DataType> = View<'a, T>;
    type ViewMut<'a, T: DataType> = ViewMut<'a, T>;
    type Tensor<T: DataType> = Tensor<T>;

    fn upload<T: DataType>(&self, tensor: Tensor<T>) -> Result<Tensor<T>> {
        Ok(tensor)
    }

    fn download<T: DataType>(tensor: Tensor<T>) -> Result<Tensor<T>> {
        Ok(tensor)
    }

    forward_to_arrays!(Host);
}

#[cfg(feature = "cuda")]
#[expect(private_interfaces, reason = "as for the trait")]
impl Processor for Stream {
    type View<'a, T: DataType> = cuda::View<'a, T>;
    type ViewMut<'a, T: DataType> = cuda::ViewMut<'a, T>;
    type Tensor<T: DataType> = cuda::Tensor<T>;

    fn upload<T: DataType>(&self, tensor: Tensor<T>) -> Result<cuda::Tensor<T>> {
        cuda::Tensor::upload(self, &tensor)
    }

    fn download<T: DataType>(tensor: cuda::Tensor<T>) -> Result<Tensor<T>> {
        tensor.download()
    }

    forward_to_arrays!(Cuda);
}

/// The processor that a call runs on. With the array enums below, it lets requests, plans and
/// backends be compiled once, and not for each element type and processor.
#[derive(Clone, Copy)]
pub(crate) enum DeviceRef<'a> {
    Host(#[expect(dead_code, reason = "every variant holds its processor")] &'a Host),
    #[cfg(feature = "cuda")]
    Cuda(&'a Stream),
}

#[derive(Clone, Debug)]
pub enum AnyView<'a> {
    Host(View<'a, Dyn>),
    #[cfg(feature = "cuda")]
    Cuda(cuda::View<'a, Dyn>),
}

pub(crate) enum AnyViewMut<'a> {
    Host(ViewMut<'a, Dyn>),
    #[cfg(feature = "cuda")]
    Cuda(cuda::ViewMut<'a, Dyn>),
}

#[derive(Debug)]
pub(crate) enum AnyTensor {
    Host(Tensor<Dyn>),
    #[cfg(feature = "cuda")]
    Cuda(cuda::Tensor<Dyn>),
}

pub(crate) enum AnyTensorRef<'a> {
    Host(&'a Tensor<Dyn>),
    #[cfg(feature = "cuda")]
    Cuda(&'a cuda::Tensor<Dyn>),
}

/// Evaluates `$body` on the array in either variant of `$any`.
macro_rules! on_any_device {
    ($any:expr, $array:ident => $body:expr) => {
        match $any {
            Self::Host($array) => $body,
            #[cfg(feature = "cuda")]
            Self::Cuda($array) => $body,
        }
    };
}

macro_rules! impl_any_views {
    ($($any:ident $access:ident;)*) => {$(
        impl $any<'_> {
            #[inline]
            pub fn shape(&self) -> &[usize] {
                on_any_device!(self, view => view.shape())
            }

            #[inline]
            pub fn dtype(&self) -> DType {
                on_any_device!(self, view => view.dtype())
            }

            /// The array for the CPU's loops. Fails if it is on another device.
            #[inline]
            #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
            pub(crate) fn on_host(&self, argument: &'static str) -> Result<&RawView> {
                match self {
                    Self::Host(view) => Ok(&view.raw),
                    #[cfg(feature = "cuda")]
                    Self::Cuda(view) => {
                        let found = format!("one on {}", view.device());
                        Err(Error::invalid(argument, "an array on the host", found))
                    }
                }
            }

            /// The array for a launch on `stream`, which then waits for conflicting accesses. Fails
            /// if it is on another device.
            #[cfg(feature = "cuda")]
            pub(crate) fn on_stream(&self, argument: &'static str, stream: &Stream) -> Result<&RawDeviceView> {
                let Self::Cuda(view) = self else {
                    let expected = format!("an array on {}", stream.device());
                    return Err(Error::invalid(argument, expected, "one on the host"));
                };
                stream.$access(argument, view)
            }
        }
    )*};
}

impl_any_views! {
    AnyView read;
    AnyViewMut write;
}

impl AnyView<'_> {
    /// Whether the elements are contiguous in row-major order.
    pub fn is_contiguous(&self) -> bool {
        on_any_device!(self, view => view.raw.is_contiguous_from(0))
    }
}

/// A device-erased `T` whose arrays are on the processor `P`. A family's operand type is an alias of
/// it, so that a prepared call passes a slice of operands to its plan without copying them.
#[derive(Clone)]
#[repr(transparent)]
pub struct OnDevice<T, P> {
    pub(crate) erased: T,
    processor: PhantomData<fn() -> P>,
}

impl<T, P> OnDevice<T, P> {
    #[inline]
    pub(crate) fn new(erased: T) -> Self {
        Self { erased, processor: PhantomData }
    }

    #[inline]
    pub(crate) fn erase_slice(values: &[Self]) -> &[T] {
        // SAFETY: `Self` is `repr(transparent)` over `T`, so both slices have the same layout.
        unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), values.len()) }
    }
}

impl<T: Debug, P> Debug for OnDevice<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.erased.fmt(f)
    }
}

/// A newly allocated output of a call.
pub(crate) enum AnyUninitTensor {
    Host(UninitTensor<Dyn>),
    #[cfg(feature = "cuda")]
    Cuda(cuda::Tensor<Dyn>),
}

impl AnyUninitTensor {
    #[inline]
    pub fn new(device: DeviceRef<'_>, dtype: DType, shape: &[usize]) -> Result<Self> {
        match device {
            DeviceRef::Host(_) => UninitTensor::with_dtype(dtype, shape).map(Self::Host),
            #[cfg(feature = "cuda")]
            DeviceRef::Cuda(stream) => {
                cuda::Tensor::allocate_uninit(stream, dtype, shape).map(Self::Cuda)
            }
        }
    }

    /// A view whose elements must be written before they are read.
    #[inline]
    pub fn view_mut(&mut self) -> AnyViewMut<'_> {
        match self {
            Self::Host(tensor) => AnyViewMut::Host(tensor.view_mut()),
            #[cfg(feature = "cuda")]
            Self::Cuda(tensor) => AnyViewMut::Cuda(tensor.view_mut()),
        }
    }

    /// # Safety
    /// Every element must be written, or its write enqueued.
    #[inline]
    pub unsafe fn assume_init(self) -> AnyTensor {
        match self {
            // SAFETY: the caller guarantees that every element is written.
            Self::Host(tensor) => AnyTensor::Host(unsafe { tensor.assume_init() }),
            #[cfg(feature = "cuda")]
            Self::Cuda(tensor) => AnyTensor::Cuda(tensor),
        }
    }
}
