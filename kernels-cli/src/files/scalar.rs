//! One element of any dtype, and checked casts through it. Those are compiled once for each dtype
//! and not for each pair of dtypes.

use std::fmt;

use kernels::{Complex64, DType, DTypeVisitor, Dyn, Element, Tensor, visit_dtype};

use super::blocks::get_elements;

/// The exact value of an element. A bool is the integer 0 or 1.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    Integer(i128),
    Real(f64),
    Complex(Complex64),
}

#[derive(Debug, thiserror::Error)]
pub enum ConversionError {
    #[error("{0} does not fit dtype {1}")]
    OutOfRange(Scalar, DType),
    #[error("{0} values do not fit dtype {1}")]
    ComplexSource(DType, DType),
    #[error(transparent)]
    Tensor(#[from] kernels::Error),
}

impl Scalar {
    /// The element of `tensor` at the row-major `index`.
    pub fn read(tensor: &Tensor<Dyn>, index: usize) -> Self {
        struct Read<'a>(&'a Tensor<Dyn>, usize);
        impl DTypeVisitor for Read<'_> {
            type Output = Scalar;

            fn visit<T: Element>(self) -> Scalar {
                Scalar::from_element(get_elements::<T>(self.0)[self.1])
            }
        }
        visit_dtype(tensor.dtype(), Read(tensor, index))
            .expect("a tensor's dtype has an element type")
    }

    fn from_element<T: Element>(element: T) -> Self {
        if const { T::DTYPE.is_complex() } {
            Self::Complex(Element::cast(element))
        } else if const { T::DTYPE.is_float() } {
            Self::Real(Element::cast(element))
        } else if const { T::DTYPE.is_signed() } {
            Self::Integer(Element::cast::<i64>(element).into())
        } else {
            Self::Integer(Element::cast::<u64>(element).into())
        }
    }

    /// Converts with [`Element::cast`]. An integer of over 64 bits wraps.
    pub fn cast<T: Element>(self) -> T {
        match self {
            Self::Integer(value @ ..0) => Element::cast(value as i64),
            Self::Integer(value) => Element::cast(value as u64),
            Self::Real(value) => Element::cast(value),
            Self::Complex(value) => Element::cast(value),
        }
    }

    /// A float may be rounded, but must stay finite. An integer must be exact.
    fn is_valid_cast_of(self, exact: Self) -> bool {
        match (self, exact) {
            (Self::Integer(cast), Self::Integer(exact)) => cast == exact,
            // A saturated cast differs in `i128`, even where it rounds back to the same float.
            (Self::Integer(cast), Self::Real(exact)) => {
                exact.fract() == 0.0 && cast == exact as i128
            }
            (Self::Integer(_), Self::Complex(_)) => false,
            _ => self.is_finite() || !exact.is_finite(),
        }
    }

    fn is_finite(self) -> bool {
        match self {
            Self::Integer(_) => true,
            Self::Real(value) => value.is_finite(),
            Self::Complex(value) => value.is_finite(),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Real(value) => write!(f, "{value:?}"),
            Self::Complex(value) => write!(f, "{value}"),
        }
    }
}

/// Creates a tensor by calling `get_scalar` with each row-major index in order. Fails with the first
/// value that does not fit `dtype`.
pub fn create_from_scalars(
    dtype: DType,
    shape: &[usize],
    get_scalar: &mut dyn FnMut(usize) -> Scalar,
) -> Result<Tensor<Dyn>, ConversionError> {
    struct Create<'a> {
        shape: &'a [usize],
        get_scalar: &'a mut dyn FnMut(usize) -> Scalar,
        first_invalid: &'a mut Option<Scalar>,
    }
    impl DTypeVisitor for Create<'_> {
        type Output = kernels::Result<Tensor<Dyn>>;

        fn visit<T: Element>(self) -> Self::Output {
            let get_element = |index| {
                let exact = (self.get_scalar)(index);
                let element: T = exact.cast();
                if !Scalar::from_element(element).is_valid_cast_of(exact) {
                    self.first_invalid.get_or_insert(exact);
                }
                element
            };
            Tensor::from_fn(self.shape, get_element).map(Tensor::into_dyn)
        }
    }
    let mut first_invalid = None;
    let tensor =
        visit_dtype(dtype, Create { shape, get_scalar, first_invalid: &mut first_invalid })??;
    first_invalid.map_or(Ok(tensor), |value| Err(ConversionError::OutOfRange(value, dtype)))
}

/// Copies `source` to `dtype`. A float may be rounded, but must stay finite. An integer must be
/// exact.
pub fn convert_to(source: &Tensor<Dyn>, dtype: DType) -> Result<Tensor<Dyn>, ConversionError> {
    match source.dtype() {
        found if found == dtype => Ok(Tensor::from_view(source)?),
        found if found.is_complex() => Err(ConversionError::ComplexSource(found, dtype)),
        _ => create_from_scalars(dtype, source.shape(), &mut |index| Scalar::read(source, index)),
    }
}
