package window

const FirstAutoSize = firstAutoSize

func (w *Window) IsMeasuring() bool { return w.dip.isOn() }
