package window

const InitialAutoSize = initialAutoSize

func (w *Window) IsMeasuring() bool { return w.measurement.isActive() }
