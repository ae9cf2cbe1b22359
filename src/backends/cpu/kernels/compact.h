/* With sanitizers, the kernels that follow get no copy for each type and tile, which would only slow the build. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#undef UNROLLED
#define UNROLLED
#undef HR_INLINE
#define HR_INLINE static inline
#endif
