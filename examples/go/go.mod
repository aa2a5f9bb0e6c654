module example.com/faultport

go 1.19
